// Package peers follows a feed with other SSE clients, each with its default settings.
package peers

import (
	"net/http"

	"github.com/launchdarkly/eventsource"
	r3labs "github.com/r3labs/sse/v2"
	gosse "github.com/tmaxmax/go-sse"
)

// A Follower hands over the data of each event, until the request's context ends or it gives up.
type Follower func(client *http.Client, req *http.Request, handle func(data string)) error

// GoSSE follows with tmaxmax/go-sse.
func GoSSE(client *http.Client, req *http.Request, handle func(string)) error {
	conn := (&gosse.Client{HTTPClient: client}).NewConnection(req)
	conn.SubscribeToAll(func(e gosse.Event) { handle(e.Data) })
	return conn.Connect()
}

// R3labs follows with r3labs/sse.
func R3labs(client *http.Client, req *http.Request, handle func(string)) error {
	c := r3labs.NewClient(req.URL.String())
	c.Connection = client
	return c.SubscribeRawWithContext(req.Context(), func(e *r3labs.Event) { handle(string(e.Data)) })
}

// LaunchDarkly follows with launchdarkly/eventsource.
func LaunchDarkly(client *http.Client, req *http.Request, handle func(string)) error {
	stream, err := eventsource.SubscribeWithRequestAndOptions(req, eventsource.StreamOptionHTTPClient(client))
	if err != nil {
		return err
	}
	defer stream.Close()
	for {
		select {
		case e := <-stream.Events:
			handle(e.Data())
		case <-stream.Errors: // it reconnects only once this is read
		case <-req.Context().Done():
			return req.Context().Err()
		}
	}
}
