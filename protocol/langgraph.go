package protocol

import (
	"errors"
	"net/http"
	"net/url"
	"strings"
)

// LangGraph is a LangGraph server's POST …/runs/stream. A run whose events have ids
// (stream_resumable) resumes where the response's Location or Content-Location says.
//
// A run is complete at a close after its end or error event. Some servers send
// neither, so after any other close Stitch joins the run once more, to see whether
// it goes on. Without ids it cannot, and takes the close for the end. A 404 to
// that request is the end too, unless the server was down just before. The JavaScript
// server gives no ids to a run with no thread, and keeps a finished run's events for two
// minutes: it answers a later resume with end alone.
//
// With on_disconnect: "cancel", a drop cancels the run, whose stream then ends as a
// whole one does. So once such a run has been joined, Stitch asks for its status,
// and reports it as partial unless it has succeeded. If the request's body cannot be had
// again, as behind a reverse proxy, it asks after the end of any run that it has joined.
// A server that sends no end leaves two cancelled runs unnoticed: one behind such a
// proxy, and one that is cut cleanly and has sent nothing since.
func LangGraph() Protocol {
	return func(r *http.Request) *Rules {
		if !posts(r, "/runs/stream") {
			return nil
		}
		run := &graphRun{request: r}
		return &Rules{
			Name:            "langgraph",
			RecognizeHeader: namesRun,
			Recognize:       func(e Event) bool { return string(e.Type) == "metadata" && hasAny(e.Data, "run_id") },
			MayEnd:          run.mayEnd,
			Failed:          failsRun,
			Reopens:         func(e Event) bool { return e.Data != nil && !endsRun(e) && !failsRun(e) },
			Resume:          run.resume,
			Verify:          run.verify,
		}
	}
}

// namesRun leaves out a Content-Location with no thread, which any REST API with runs may send.
func namesRun(h http.Header) bool {
	run := runStream(h)
	return run != nil && namesItem(run.Path, "/runs", "/stream") && (h.Get("Location") != "" || strings.Contains(run.Path, "/threads/"))
}

// runStream returns where a response says that its run can be joined, or nil.
func runStream(h http.Header) *url.URL {
	if location, err := url.Parse(h.Get("Location")); err == nil && location.Path != "" {
		return location
	}
	// The JavaScript server names only the run's JSON.
	if run, err := url.Parse(h.Get("Content-Location")); err == nil && namesItem(run.Path, "/runs", "") && !strings.HasSuffix(run.Path, "/stream") {
		return run.JoinPath("stream")
	}
	return nil
}

// joinRun refuses with plain errors, since the Content-Location is no stream to fall back on.
func joinRun(next *http.Request, s State) error {
	location := runStream(s.Header)
	switch {
	case location == nil:
		return errors.New("the server did not say where the run can be joined")
	case s.Cursor == "":
		// Without an id the server joins the run where it is now, past what was lost.
		return errors.New("no event with an id had come; a run on a thread, with stream_resumable, gives ids")
	}
	addGatewayPrefix(location, pathOf(next))
	addMissingParameters(location, next.URL.RawQuery)
	next.URL = next.URL.ResolveReference(location)
	return nil
}

// addGatewayPrefix puts what came before the API's own path in front of location, as
// LangGraph's SDK does. The server does not know the prefix that it is served under.
func addGatewayPrefix(location *url.URL, requested string) {
	prefix := strings.TrimSuffix(requested, "/runs/stream")
	if at := strings.LastIndex(prefix, "/threads/"); at >= 0 {
		prefix = prefix[:at]
	}
	if location.Host == "" && strings.HasPrefix(location.Path, "/") && !strings.HasPrefix(location.Path, prefix+"/") {
		location.RawPath = (&url.URL{Path: prefix}).EscapedPath() + location.EscapedPath()
		location.Path = prefix + location.Path
	}
}

// addMissingParameters copies the parameters of query that location lacks, byte for byte.
func addMissingParameters(location *url.URL, query string) {
	own := location.Query()
	for pair := range strings.SplitSeq(query, "&") {
		if pair != "" && !own.Has(parameterName(pair)) {
			location.RawQuery = strings.TrimPrefix(location.RawQuery+"&"+pair, "&")
		}
	}
}
