package protocol

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/stitch/stitch/transport"
)

// LangGraph is a LangGraph server's POST …/runs/stream. A run whose events have
// ids (stream_resumable) resumes at the first response's Location, and a close is its end.
func LangGraph() transport.Protocol {
	return func(r *http.Request) *transport.Rules {
		if !posts(r, "/runs/stream") {
			return nil
		}
		return &transport.Rules{Name: "langgraph", Delay: promptly, Close: transport.CloseEnd, Resume: joinRun}
	}
}

func joinRun(next *http.Request, s transport.State) error {
	location, err := url.Parse(s.Header.Get("Location"))
	switch {
	case err != nil || location.Path == "":
		return cannot("the response named no Location")
	case s.Cursor == "":
		// Without an id the server joins the run where it is now, past what was lost.
		return cannot("the server has given no event id")
	}

	// The server does not know the prefix that a gateway serves it under. Its own
	// SDK puts the base URL in front, and so must we.
	prefix := strings.TrimSuffix(pathOf(next), "/runs/stream")
	if at := strings.LastIndex(prefix, "/threads/"); at >= 0 {
		prefix = prefix[:at]
	}
	if location.Host == "" && strings.HasPrefix(location.Path, "/") && !strings.HasPrefix(location.Path, prefix+"/") {
		location.RawPath = (&url.URL{Path: prefix}).EscapedPath() + location.EscapedPath()
		location.Path = prefix + location.Path
	}
	next.URL = next.URL.ResolveReference(location)
	return nil
}
