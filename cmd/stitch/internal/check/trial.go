package check

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/stitch/stitch/cmd/stitch/internal/consume"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// maxResumes leaves room for a server that is still busy with the connection that was cut.
const maxResumes = 5

// The ways in which a trial is stopped.
var (
	errAllCame       = errors.New("all the missed events came")
	errWaited        = errors.New("the server has had its time")
	errNoResumesLeft = errors.New("the server has had its requests")
)

// tryResume plays a recording to a real transport, breaks it off a few events
// early, and lets the transport resume from the real server. What it then
// delivers is just what a user's program would get.
func tryResume(seen *recording, o Options) (Verdict, string) {
	cut := cutPoint(seen.marks)
	switch {
	case seen.events == 0:
		return Unknown, fmt.Sprintf("no event came in %v", seen.watched.Round(time.Millisecond))
	case len(seen.marks) == 0 && seen.stream.inLines:
		return NoCursor, "no cursor was found in its lines; --cursor-json names the member that has one, and --cursor-param sends it back"
	case len(seen.marks) == 0:
		return NoCursor, "its events have no id, and no known protocol finds a cursor in them"
	case cut < 0:
		return Unknown, "it takes two events with different cursors, and fewer came"
	}

	t := &trial{
		seen:    seen,
		options: o,
		played:  seen.raw[:seen.marks[cut].end],
		had:     map[[sha256.Size]byte]bool{},
		missed:  seen.marks[cut+1:],
	}
	for _, m := range seen.marks[:cut+1] {
		t.had[m.content] = true
	}
	return t.verdict(t.run())
}

// cutPoint returns the mark to resume from, or -1. It is near the end, where a
// server's short memory still reaches, and the last one with its cursor.
func cutPoint(marks []mark) int {
	movesAfter := func(i int) bool { return marks[i].cursor != marks[i+1].cursor }
	for i := len(marks) - enoughCursors; i >= 0; i-- {
		if movesAfter(i) {
			return i
		}
	}
	if i := len(marks) - 2; i >= 0 && movesAfter(i) {
		return i
	}
	return -1
}

// A trial is one resume from the real server.
type trial struct {
	seen    *recording
	options Options
	played  []byte // the recording up to the cut
	had     map[[sha256.Size]byte]bool
	missed  []mark
	stop    context.CancelCauseFunc

	requests int  // the first is answered from the recording
	answered bool // the server has answered with a stream, or with word that it is over
	ended    bool // a connection has ended since then
	matched  int  // of missed, in order
	repeated int  // events that came again
	unknown  int  // events that the recording does not have
	summary  transport.Summary
}

func (t *trial) run() error {
	ctx, stop := context.WithCancelCause(t.seen.request.Context())
	defer stop(nil)
	t.stop = stop

	policy := t.seen.policy
	policy.Delay = -1
	policy.MaxWait = 500 * time.Millisecond
	policy.MaxAttempts = maxResumes - 1
	policy.Jar = t.options.Client.Jar
	policy.OnEnd = func(_ context.Context, s transport.Summary) { t.summary = s }
	policy.OnAttempt = func(context.Context, transport.Attempt) {
		t.ended = t.answered
		if t.requests > maxResumes {
			stop(errNoResumesLeft)
		}
	}
	first := t.seen.request.Clone(ctx)
	request.Delete(first.Header, request.CursorHeader) // the recording is to be played whole, with no repeat left out
	resp, err := transport.New(t, policy).RoundTrip(first)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.CopyN(io.Discard, resp.Body, int64(len(t.played))); err != nil {
		return err
	}
	_, err = t.seen.stream.read(resp.Body, t.compare)
	return err
}

// RoundTrip answers the first request from the recording, and passes on the others.
func (t *trial) RoundTrip(req *http.Request) (*http.Response, error) {
	t.requests++
	if t.requests == 1 {
		body := io.MultiReader(bytes.NewReader(t.played), brokenReader{})
		return &http.Response{StatusCode: http.StatusOK, Header: t.seen.header.Clone(), Body: io.NopCloser(body), Request: req}, nil
	}
	resp, err := t.options.Client.Transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	isStream := resp.StatusCode == http.StatusOK && sse.HasType(resp.Header.Get("Content-Type"), t.seen.header.Get("Content-Type"))
	if !t.answered && (isStream || resp.StatusCode == http.StatusNoContent) {
		t.answered = true
		// A server that starts again may need as long as it did the first time.
		time.AfterFunc(t.seen.watched+t.options.Watch, func() { t.stop(errWaited) })
	}
	return resp, nil
}

type brokenReader struct{}

func (brokenReader) Read([]byte) (int, error) { return 0, errors.New("cut for the check") }

func (t *trial) compare(b *sse.Block) error {
	m, ok := markOf(t.seen.stream.cursorOf(b), b)
	switch {
	case !ok:
	case m.content == t.missed[t.matched].content:
		t.matched++
		if t.matched == len(t.missed) {
			return errAllCame
		}
	case t.had[m.content]:
		t.repeated++
	default:
		t.unknown++
	}
	return nil
}

// verdict judges the error that ended the trial.
func (t *trial) verdict(err error) (Verdict, string) {
	missed := consume.Count(len(t.missed), "missed event")
	allCame := errors.Is(err, errAllCame)
	method := t.seen.request.Method
	needsResend := t.requests == 1 && method != http.MethodGet && t.seen.stream.InForce().Resume == nil
	switch {
	case allCame && t.repeated > 0:
		return Unknown, "it replays from further back than Stitch remembers, so events can repeat"
	case allCame && t.unknown > 0:
		return Unknown, "the missed events came, but after others that the first connection did not have"
	case allCame && t.summary.Replayed > 0:
		return Replays, fmt.Sprintf("it sent %s again, and then the %s", consume.Count(t.summary.Replayed, "event"), missed)
	case allCame:
		return Exact, fmt.Sprintf("it sent the %s and nothing older", missed)
	case errors.Is(err, transport.ErrRestarted):
		return Loses, "it started again from the beginning, with other content"
	case errors.Is(err, transport.ErrNotResumable) && needsResend:
		return Unknown, "it has cursors, but the only way to try one is to send the " + method + " again; --resend allows that"
	case t.unknown > 0, errors.Is(err, io.EOF), errors.Is(err, errWaited) && !t.ended:
		return Loses, fmt.Sprintf("%d of the %s came", t.matched, missed)
	case errors.Is(err, context.DeadlineExceeded):
		return Unknown, "--timeout ran out before the missed events came"
	case t.ended:
		return Unknown, "its connections kept ending before the missed events came"
	}
	if partial, ok := errors.AsType[*transport.Error](err); ok {
		err = partial.Err
	}
	return Unknown, "the resume failed: " + t.options.Explain(err)
}
