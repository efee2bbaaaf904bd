package protocol

import (
	"net/http"

	"github.com/stitch/stitch/transport"
)

// Dify is the event stream of a Dify agent run, GET …/runs/{id}/events/sse. It
// resumes by the after parameter, which on that server beats Last-Event-ID.
func Dify() transport.Protocol {
	ends, resume := named("type", "run_succeeded", "run_failed", "run_cancelled"), ResumeQuery("after")
	return func(r *http.Request) *transport.Rules {
		if !gets(r, "/runs", "/events/sse") {
			return nil
		}
		return &transport.Rules{Name: "dify", Delay: promptly, RetryConnect: true, Resume: resume, Terminal: ends}
	}
}
