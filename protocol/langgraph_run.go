package protocol

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

var (
	endsRun  = TerminalTypes("end")
	failsRun = TerminalTypes("error")
)

// A graphRun follows one LangGraph run, which a drop may have cancelled or lost.
type graphRun struct {
	request    *http.Request
	joined     bool // its first connection is over
	ended      bool // an end event has come since, which is in doubt
	asksStatus bool // the request for the rest is one for the run's status
	wasDown    bool // the last answer was a 5xx
}

func (r *graphRun) cancelsOnDisconnect() bool {
	return string(text(member(outlineOf(r.request), "on_disconnect"))) == "cancel"
}

// mayEnd doubts the end of a joined run that may have been cancelled. Behind a
// reverse proxy the request's body cannot be had again, so any run may.
func (r *graphRun) mayEnd(e Event) bool {
	if !endsRun(e) {
		return failsRun(e)
	}
	r.ended = r.joined && (!request.CanRewind(r.request) || r.cancelsOnDisconnect())
	return !r.ended
}

func (r *graphRun) resume(next *http.Request, s State) error {
	if err := joinRun(next, s); err != nil {
		return err
	}
	// The Python server may send no end event.
	r.asksStatus = r.ended || (r.joined && r.cancelsOnDisconnect())
	r.joined = true
	if r.asksStatus {
		next.URL.Path = strings.TrimSuffix(next.URL.Path, "/stream")
		next.URL.RawPath = strings.TrimSuffix(next.URL.RawPath, "/stream")
		next.Header.Set("Accept", "application/json")
	}
	return nil
}

// verify lets the run's status pass as a refusal, which after a close is the end.
//
// A 404 after a close usually means that the run has finished and been deleted. If the
// server was down just before, the close was its death, and the run is lost.
func (r *graphRun) verify(resp *http.Response, _ State) error {
	if r.wasDown && resp.StatusCode == http.StatusNotFound {
		return fmt.Errorf("%w: the server was down, and came back without the run", failure.ErrExpired)
	}
	r.wasDown = resp.StatusCode >= http.StatusInternalServerError
	if !r.asksStatus || r.wasDown {
		return nil
	}
	if status := runStatus(resp); status == "interrupted" || (status != "success" && r.cancelsOnDisconnect()) {
		return cannot(`the run did not finish; with on_disconnect: "cancel", a drop cancels it`)
	}
	return nil
}

// runStatus returns "" for an answer that is not a run.
func runStatus(resp *http.Response) string {
	if sse.IsStream(resp.StatusCode, resp.Header) {
		return ""
	}
	body, _ := io.ReadAll(resp.Body) // it is in memory already
	// The run holds its input, so it can be longer than the start that Verify is shown.
	var status []byte
	entries(body, '{', func(key, value []byte) {
		if string(key) == "status" {
			status = text(value)
		}
	})
	return string(status)
}
