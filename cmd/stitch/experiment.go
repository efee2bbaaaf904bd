package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// mostResumes leaves room for a server that is still busy with the connection that was cut.
const mostResumes = 5

// The ways in which a trial is stopped.
var (
	errAllCame       = errors.New("all the missed events came")
	errWaited        = errors.New("the server has had its time")
	errNoResumesLeft = errors.New("the server has had its requests")
)

// experiment plays a recording to a real Stitch transport, breaks it off a few
// events early, and lets the transport resume from the real server. What it then
// delivers is just what a user's program would get.
func experiment(client *http.Client, r *recording, policy *transport.Policy, wait time.Duration) (verdict, string) {
	cut := cutPoint(r.marks)
	switch {
	case r.events == 0:
		return unknown, fmt.Sprintf("no event came in %v", r.watched.Round(time.Millisecond))
	case len(r.marks) == 0:
		return noCursor, "its events have no id, and no known protocol finds a cursor in them"
	case cut < 0:
		return unknown, "it takes two events with different cursors, and fewer came"
	}

	t := &trial{
		recording: r, played: r.raw[:r.marks[cut].end], had: map[[sha256.Size]byte]bool{}, missed: r.marks[cut+1:],
		base: client.Transport,
	}
	for _, m := range r.marks[:cut+1] {
		t.had[m.content] = true
	}
	// A server that starts again may need as long as it did the first time.
	return t.verdict(t.run(client, *policy, r.watched+wait))
}

// cutPoint returns the mark to resume from, or -1. It is near the end, where a
// server's short memory still reaches, and the last one with its cursor.
func cutPoint(marks []mark) int {
	moves := func(i int) bool { return marks[i].cursor != marks[i+1].cursor }
	for i := len(marks) - enoughCursors; i >= 0; i-- {
		if moves(i) {
			return i
		}
	}
	if last := len(marks) - 2; last >= 0 && moves(last) {
		return last
	}
	return -1
}

type trial struct {
	*recording
	played    []byte // the recording up to the cut
	had       map[[sha256.Size]byte]bool
	missed    []mark
	base      http.RoundTripper
	connected func()

	requests, resumes int
	answered          bool // with a stream, or with word that it is over
	ended             bool // a connection has ended since then
	matched           int  // of missed, in order
	repeats, strange  int  // other events that came meanwhile
	summary           transport.Summary
}

// RoundTrip answers the first request from the recording, and passes on the others.
func (t *trial) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.requests++; t.requests == 1 {
		body := io.MultiReader(bytes.NewReader(t.played), brokenReader{})
		return &http.Response{StatusCode: http.StatusOK, Header: t.header.Clone(), Body: io.NopCloser(body), Request: req}, nil
	}
	resp, err := t.base.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if !t.answered && (sse.IsStream(resp.StatusCode, resp.Header) || resp.StatusCode == http.StatusNoContent) {
		t.answered = true
		t.connected()
	}
	return resp, nil
}

type brokenReader struct{}

func (brokenReader) Read([]byte) (int, error) { return 0, errors.New("cut for the check") }

// run gives the server wait, from its answer on, to send the missed events.
func (t *trial) run(client *http.Client, policy transport.Policy, wait time.Duration) error {
	ctx, stop := context.WithCancelCause(t.request.Context())
	defer stop(nil)
	t.connected = func() { time.AfterFunc(wait, func() { stop(errWaited) }) }
	policy.Delay, policy.MaxWait, policy.MaxAttempts = -1, 500*time.Millisecond, mostResumes-1
	policy.Jar = client.Jar
	policy.OnEnd = func(_ context.Context, s transport.Summary) { t.summary = s }
	policy.OnAttempt = func(context.Context, transport.Attempt) {
		t.ended = t.answered
		if t.resumes++; t.resumes > mostResumes {
			stop(errNoResumesLeft)
		}
	}
	resp, err := transport.New(t, policy).RoundTrip(t.request.WithContext(ctx))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.CopyN(io.Discard, resp.Body, int64(len(t.played))); err != nil {
		return err
	}
	var splitter sse.Splitter
	for buf := make([]byte, 32<<10); err == nil && splitter.Pending() < recordingSize; {
		var n int
		n, err = resp.Body.Read(buf)
		if done := splitter.Feed(buf[:n], t.compare); done != nil {
			return done
		}
	}
	return err
}

func (t *trial) compare(b *sse.Block) error {
	switch m, ok := markOf(t.rules, b); {
	case !ok:
	case m.content == t.missed[t.matched].content:
		if t.matched++; t.matched == len(t.missed) {
			return errAllCame
		}
	case t.had[m.content]:
		t.repeats++
	default:
		t.strange++
	}
	return nil
}

func (t *trial) verdict(err error) (verdict, string) {
	missed := counted(len(t.missed), "missed event")
	switch allCame := errors.Is(err, errAllCame); {
	case allCame && t.repeats > 0:
		return unknown, "it replays from further back than Stitch remembers, so events can repeat"
	case allCame && t.strange > 0:
		return unknown, "the missed events came, but after others that the first connection did not have"
	case allCame && t.summary.Replayed > 0:
		return replays, fmt.Sprintf("it sent %s again, and then the %s", counted(t.summary.Replayed, "event"), missed)
	case allCame:
		return exact, fmt.Sprintf("it sent the %s and nothing older", missed)
	case errors.Is(err, transport.ErrRestarted):
		return loses, "it started again from the beginning, with other content"
	case errors.Is(err, transport.ErrNotResumable) && t.requests == 1 && t.request.Method != http.MethodGet && t.rules.Resume == nil:
		return unknown, "it has cursors, but the only way to try one is to send the " + t.request.Method + " again; --resend allows that"
	case t.strange > 0, errors.Is(err, io.EOF), errors.Is(err, errWaited) && !t.ended:
		return loses, fmt.Sprintf("%d of the %s came", t.matched, missed)
	case errors.Is(err, context.DeadlineExceeded):
		return unknown, "--timeout ran out before the missed events came"
	case t.ended:
		return unknown, "its connections kept ending before the missed events came"
	}
	if partial, ok := errors.AsType[*transport.Error](err); ok {
		err = partial.Err
	}
	return unknown, fmt.Sprint("the resume failed: ", err)
}
