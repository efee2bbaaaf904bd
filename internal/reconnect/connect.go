package reconnect

import (
	"context"
	"net/http"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// Connect makes the first connection by req, and retries it as it would a reconnect.
// The last answer is returned as it came, so that an SDK's own error mapping works.
// expect sorts an answer that is no error: whatever the caller may have wanted is a Stream.
func (s *Session) Connect(req *http.Request, pace Pace, expect func(*http.Response) Kind) (*http.Response, error) {
	o := Outage{Cursor: request.Cursor(s.Request()), Pace: pace}
	// Only from a cursor is the first request as safe to replace as a reconnect.
	limit := s.answerLimit(&o, nil)
	if limit.isGuess && o.Cursor == "" {
		limit = Limit{}
	}
	resp, err := send(s.Dialer.base, req, limit)
	s.budget().noteAnswer(limit, err)
	result := func(kind Kind) Result {
		r := Result{Kind: kind, Problem: &failure.Problem{Cause: err}, unread: resp}
		if err == nil {
			r.Problem.Cause = failure.Status(resp.StatusCode)
		}
		return r
	}
	first := s.budget().count(result(s.sortFirst(resp, err, expect)), &o)
	if first.Kind != Transient || s.caller.err() != nil {
		return resp, err
	}
	s.budget().failed = first.Problem.Cause
	s.retry(&o, first, func(_ context.Context, cancel context.CancelFunc, limit Limit) Result {
		cancel() // it served the wait; the response must outlive it
		Discard(resp)
		resp = nil
		var again *http.Request
		if again, err = request.Rewind(req.Context(), req); err == nil {
			err = s.Dialer.prepare(again)
		}
		if err != nil {
			return result(Fatal)
		}
		resp, err = send(WithoutRetries(s.Dialer.base), again, limit)
		return result(s.sortFirst(resp, err, expect))
	})
	if canceled := s.Canceled(); canceled != nil {
		Discard(resp)
		return nil, canceled
	}
	return resp, err
}

func (s *Session) sortFirst(resp *http.Response, err error, expect func(*http.Response) Kind) Kind {
	switch {
	case s.caller.err() != nil:
		return Fatal
	case err != nil, resp.StatusCode >= http.StatusBadRequest:
		if retry, _ := s.classifier().retries(resp, err); retry { // the caller gets the answer itself, not a verdict on it
			return Transient
		}
		return Fatal
	}
	return expect(resp)
}

// OpensAsEvents reads as much of resp's body as that takes to tell, and puts it back.
func (s *Session) OpensAsEvents(resp *http.Response) bool {
	conn := newConn(resp, nil, &s.Silence)
	opening := conn.Opening(nil, true)
	conn.StopTimeouts()
	resp.Body = conn
	return opening == sse.AsEvents
}
