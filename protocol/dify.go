package protocol

import "net/http"

// Dify is the event stream of a Dify agent run, GET …/runs/{id}/events/sse. It
// resumes by the after parameter, which on that server beats Last-Event-ID. For
// the API of a published app, see [DifyApp].
func Dify() Protocol {
	ends := named("type", "run_succeeded", "run_failed", "run_cancelled")
	fails := named("type", "run_failed")
	resume := ResumeQuery("after")
	return func(r *http.Request) *Rules {
		if !gets(r, "/runs", "/events/sse") {
			return nil
		}
		return &Rules{
			Name:      "dify",
			Recognize: isDifyRunEvent,
			Terminal:  ends,
			Resume:    onceMoved(r, resume),
			Failed:    fails,
		}
	}
}

// isDifyRunEvent goes by the envelope, since the types differ between versions.
func isDifyRunEvent(e Event) bool {
	var v [3][]byte
	members(e.Data, []string{"run_id", "type", "data"}, v[:])
	return v[0] != nil && v[1] != nil && v[2] != nil
}
