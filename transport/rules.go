package transport

import (
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// These are package protocol's types, which are documented there.
type (
	// A Protocol returns the rules of one API, or nil for a request that is not that API's.
	Protocol = protocol.Protocol
	// Rules say what is true of an API. The zero value is standard SSE.
	Rules = protocol.Rules
	// An Event is one block of fields, as Rules see it.
	Event = protocol.Event
	// State is what a stream knows when it reconnects.
	State = protocol.State
	// A CloseAction says what a clean end between events means.
	CloseAction = protocol.CloseAction
)

// The values of Rules.Close.
const (
	CloseProbe     = protocol.CloseProbe
	CloseEnd       = protocol.CloseEnd
	CloseReconnect = protocol.CloseReconnect
)

// noRules are in force for lines or frames that no API has claimed.
var noRules = Rules{Close: CloseEnd}

func isForRecords(r *Rules) bool { return r.MediaType != "" && !sse.IsMediaType(r.MediaType) }

// resumes reports whether rules for lines mean the rest to be asked for.
func resumes(r *Rules) bool { return r.Cursor != nil || r.Resume != nil || r.AllowGaps }

func needsEvidence(r *Rules) bool { return r.Recognize != nil || r.RecognizeHeader != nil }

// describesAPI reports whether the rules say how a stream ends or is asked for again.
func describesAPI(r *Rules) bool {
	return r.Cursor != nil || r.Terminal != nil || r.MayEnd != nil || r.Resume != nil || r.Resend || r.AllowGaps
}

// endsByConvention reports whether a last event such as [DONE] is taken for the end.
func endsByConvention(r *Rules) bool { return r.Terminal == nil && r.Close == CloseProbe }
