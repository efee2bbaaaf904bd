package relay

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"net/http"
)

// ids name one run. The stream's id may be a secret, and may be chosen again once its stream
// has expired. The mark is random, safe to show, and stays this run's.
type ids struct{ stream, mark string }

const markBytes = 6

func newMark() string {
	var mark [markBytes]byte
	rand.Read(mark[:])
	return hex.EncodeToString(mark[:])
}

// idsOf takes the mark that the store has. For a stream that was stored with none
// of the relay's, or that was not found, a digest of its id stands in.
func idsOf(stream, mark string) ids {
	if len(mark) != 2*markBytes {
		mark = digest([]byte(stream))[:2*markBytes]
	}
	return ids{stream, mark}
}

type idsKey struct{}

func (i ids) in(ctx context.Context) context.Context { return context.WithValue(ctx, idsKey{}, i) }

// about returns r with a note of the run that it is about, for the log and for Stitch-Run.
func about(r *http.Request, i ids) *http.Request { return r.WithContext(i.in(r.Context())) }

// StreamID returns the id of a run's stream, given the context of its handler or
// of [Options.OnEnd]. For any other context it returns "". If the run has
// no owner, whoever knows the id can read the stream.
func StreamID(ctx context.Context) string {
	i, _ := ctx.Value(idsKey{}).(ids)
	return i.stream
}

// LogID is like [StreamID], but returns a short id that is safe to show: it joins the lines about
// one run, and opens nothing. No client can choose it. The relay's own lines have it as "stream",
// and the handler's request and the client's response as the header Stitch-Run.
func LogID(ctx context.Context) string {
	i, _ := ctx.Value(idsKey{}).(ids)
	return i.mark
}
