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
// retries204 says that a 204 is a failure too.
func (s *Session) Connect(req *http.Request, pace Pace, retries204 bool) (*http.Response, error) {
	resp, err := send(s.Dialer.base, req, Limit{Time: s.settings.limit()})
	result := func(kind Kind) Result {
		r := Result{Kind: kind, Problem: &failure.Problem{Cause: err}, unread: resp}
		if err == nil {
			r.Problem.Cause = failure.Status(resp.StatusCode)
		}
		return r
	}
	first := s.budget.count(result(s.sortFirst(resp, err, retries204)), pace)
	if first.Kind != Transient || s.caller.err() != nil {
		return resp, err
	}
	s.failed = first.Problem.Cause
	o := Outage{Cursor: request.Cursor(s.Request()), Pace: pace}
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
		return result(s.sortFirst(resp, err, retries204))
	})
	if canceled := s.Canceled(); canceled != nil {
		Discard(resp)
		return nil, canceled
	}
	return resp, err
}

// sortFirst takes all that the caller may have wanted for a Stream.
func (s *Session) sortFirst(resp *http.Response, err error, retries204 bool) Kind {
	switch {
	case s.caller.err() != nil:
		return Fatal
	case err != nil, resp.StatusCode >= http.StatusBadRequest:
		if retry, _ := s.classifier().retries(resp, err); retry { // the caller gets the answer itself, not a verdict on it
			return Transient
		}
		return Fatal
	case resp.StatusCode == http.StatusNoContent && retries204:
		return Transient
	case resp.StatusCode == http.StatusOK && !sse.IsStream(resp.StatusCode, resp.Header) && sse.AcceptsOnly(s.Request().Header):
		return Rejected
	}
	return Stream
}
