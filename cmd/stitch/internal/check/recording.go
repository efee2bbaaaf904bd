package check

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/stitch/stitch/cmd/stitch/internal/consume"
	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

const (
	// recordingSize stops a recording, however fast the stream.
	recordingSize = 16 << 20
	// enoughCursors gives one event before the cut and two after it.
	enoughCursors = 3
)

var errRecordingFull = errors.New("the recording is full")

// ending is how a recorded connection ended.
type ending string

const (
	stillOpen ending = "open"
	closed    ending = "close"
	dropped   ending = "drop"
)

// A recording is one connection, read with no help from Stitch.
type recording struct {
	request *http.Request // the last, if there were redirects
	header  http.Header
	raw     []byte
	policy  transport.Policy // the user's, with Ntfy added if isNtfy
	isNtfy  bool
	stream  *stream

	events     int
	marks      []mark
	heartbeats []time.Time
	retry      *time.Duration
	ending     ending
	watched    time.Duration
	types      map[string]int
	lastType   string
	lastIsDone bool
}

// A mark is an event that sets the cursor.
type mark struct {
	content [sha256.Size]byte
	cursor  [sha256.Size]byte
	end     int // in raw
}

// markOf reports false for a block that is no such event. An id counts even under
// rules with a cursor of their own, since a relay in front of the API goes by ids.
func markOf(cursor []byte, b *sse.Block) (mark, bool) {
	if len(cursor) == 0 {
		cursor = b.ID
	}
	if !b.IsEvent() || len(cursor) == 0 {
		return mark{}, false
	}
	content := fmt.Appendf(nil, "%s\n%s\n%s", cursor, b.Type, b.Data)
	return mark{content: sha256.Sum256(content), cursor: sha256.Sum256(cursor)}, true
}

// recordStream reads a stream until it ends, or it has been watched for long enough
// and has given enough events, or its share of the time is up.
func recordStream(req *http.Request, o Options) (*recording, error) {
	// The resume may need as long again, and a little more.
	share := o.Timeout * 2 / 5
	ctx, cut := context.WithTimeout(req.Context(), share)
	defer cut()
	resp, err := o.Client.Do(req.WithContext(ctx))
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("no answer came in %v; some servers send none until they have an event", share.Round(time.Millisecond))
	}
	if err != nil {
		return nil, consume.WithoutURL(err)
	}
	defer resp.Body.Close()

	if resp.StatusCode != http.StatusOK || !decode.Response(resp) {
		return nil, consume.Refusal(resp, o.Secrets)
	}
	r := &recording{
		request: resp.Request.WithContext(req.Context()),
		header:  resp.Header,
		policy:  o.Policy,
		types:   map[string]int{},
	}
	r.stream = newStream(&r.policy, r.request, r.header)
	body := bufio.NewReader(resp.Body)
	if !r.stream.opens(resp, body) {
		return nil, consume.Refusal(resp, o.Secrets)
	}
	began := time.Now()
	var cutLater *time.Timer
	framer, err := r.stream.read(body, func(b *sse.Block) error {
		if len(r.raw) == 0 && opensNtfy(r.request, b) {
			r.isNtfy = true
			r.policy.Protocols = append([]transport.Protocol{protocol.Ntfy()}, r.policy.Protocols...)
			r.stream = newStream(&r.policy, r.request, r.header)
		}
		err := r.add(b)
		if cutLater == nil && r.hasEnough() {
			cutLater = time.AfterFunc(o.Watch-time.Since(began), cut)
		}
		return err
	})
	r.watched = time.Since(began)
	if cutLater != nil {
		cutLater.Stop()
	}

	switch {
	case errors.Is(err, io.EOF):
		r.ending = closed
		if rest, _ := framer.Tail(true); rest.IsEvent() {
			r.count(&rest)
		}
	case ctx.Err() != nil, errors.Is(err, errRecordingFull), errors.Is(err, transport.ErrEventTooLarge):
		r.ending = stillOpen
	default:
		r.ending = dropped
	}
	if retry, ok := framer.Retry(); ok {
		r.retry = &retry
	}
	return r, nil
}

// hasEnough reports whether there are events for a trial, or enough to show that they have no cursor.
func (r *recording) hasEnough() bool {
	return len(r.marks) >= enoughCursors || r.events >= 2*enoughCursors
}

// lastTypeStandsOut reports whether the last event's type looks like an end marker.
func (r *recording) lastTypeStandsOut() bool {
	return r.lastType != "" && r.lastType != "message" && r.types[r.lastType] == 1 && r.events > 1
}

func (r *recording) add(b *sse.Block) error {
	first := len(r.raw) == 0
	r.raw = append(r.raw, b.Raw...)
	if r.stream.isHeartbeat(b) && (b.IsEvent() || !first) {
		r.heartbeats = append(r.heartbeats, time.Now())
	}
	if b.IsEvent() {
		r.count(b)
	}
	if m, ok := markOf(r.stream.cursorOf(b), b); ok {
		m.end = len(r.raw)
		r.marks = append(r.marks, m)
	}
	if len(r.raw) >= recordingSize {
		return errRecordingFull
	}
	return nil
}

// opensNtfy goes by a stream's first block, since no URL shows that a server is ntfy.
func opensNtfy(req *http.Request, b *sse.Block) bool {
	opens := string(b.Type) == "open" || bytes.Contains(b.Data, []byte(`"event":"open"`))
	return opens && bytes.Contains(b.Data, []byte(`"topic":`)) && protocol.Ntfy()(req) != nil
}

func (r *recording) count(b *sse.Block) {
	r.events++
	r.lastType = string(b.Type)
	r.lastIsDone = string(b.Data) == "[DONE]"
	r.types[r.lastType]++
}
