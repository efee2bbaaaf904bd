package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// The zero Policy knows how a chat answer ends, so one that stops early is an error.
func ExamplePolicy() {
	server := ssetest.NewServer(ssetest.Script{Events: []ssetest.Event{{Data: `{"choices":[{"delta":{"content":"It is safe to"}}]}`}}})
	defer server.Close()

	for _, policy := range []transport.Policy{{}, {NoBuiltinProtocols: true}} {
		resp, err := transport.Wrap(nil, policy).Post(server.URL+"/v1/chat/completions", "application/json", nil)
		if err != nil {
			panic(err)
		}
		_, err = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
		fmt.Println("partial:", errors.Is(err, transport.ErrNotResumable))
	}
	// Output:
	// partial: true
	// partial: false
}

// A GET that starts a job is not sent again before there is a cursor to go on from.
func ExamplePolicy_noRerun() {
	server := ssetest.NewServer(ssetest.Script{Events: ssetest.Numbered(2), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 3}}})
	defer server.Close()

	client := transport.Wrap(nil, transport.Policy{NoRerun: true, Rules: transport.Rules{Close: transport.CloseEnd}})
	err := copyStream(context.Background(), os.Stdout, client, server.URL)
	fmt.Println(errors.Is(err, transport.ErrNotResumable), len(server.Requests()))
	// Output: true 1
}

// A program that is about to exit can wait for the result of its stop.
func ExamplePolicy_onStop() {
	server := httptest.NewServer(relay.New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}), relay.Options{}))
	defer server.Close()

	stopped := make(chan error, 1)
	client := transport.Wrap(nil, transport.Policy{StopOnCancel: true, OnStop: func(_ context.Context, err error) { stopped <- err }})
	resp, err := client.Post(server.URL, "text/plain", nil)
	if err != nil {
		panic(err)
	}
	resp.Body.Close()
	fmt.Println("stop:", <-stopped)
	// Output: stop: <nil>
}
