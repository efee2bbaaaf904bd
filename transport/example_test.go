package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"time"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// flaky serves two events, and dies in the middle of the second.
func flaky(then ...ssetest.Fault) *ssetest.Server {
	return ssetest.NewServer(ssetest.Script{
		Events: ssetest.Numbered(2),
		Faults: append([]ssetest.Fault{{Cut: ssetest.Destroy, At: 30}}, then...),
	})
}

func copyStream(ctx context.Context, out io.Writer, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(out, resp.Body)
	return err
}

func ExampleWrap() {
	server := flaky()
	defer server.Close()

	client := transport.Wrap(server.Client(), transport.Policy{Delay: time.Millisecond})
	fmt.Println(copyStream(context.Background(), os.Stdout, client, server.URL))
	// Output:
	// id: 1
	// data: event 1
	//
	// id: 2
	// data: event 2
	//
	// <nil>
}

func ExampleError() {
	server := flaky(ssetest.Fault{Status: http.StatusGone})
	defer server.Close()

	client := transport.Wrap(server.Client(), transport.Policy{Delay: time.Millisecond})
	err := copyStream(context.Background(), io.Discard, client, server.URL)
	if partial, ok := errors.AsType[*transport.Error](err); ok {
		fmt.Println(partial.Events, partial.Cursor, partial.Response.Status, errors.Is(err, transport.ErrExpired))
	}
	// Output: 1 1 410 Gone true
}

func ExampleWithPolicy() {
	server := flaky()
	defer server.Close()

	client := transport.Wrap(server.Client(), transport.Policy{Delay: time.Millisecond})
	ctx := transport.WithPolicy(context.Background(), func(p *transport.Policy) {
		p.Rules.Close = transport.CloseEnd
		p.OnAttempt = func(_ context.Context, a transport.Attempt) {
			fmt.Println("resuming from", a.Cursor, "after:", a.Cause)
		}
		p.OnEnd = func(_ context.Context, s transport.Summary) {
			fmt.Println(s.Events, "events,", s.Reconnects, "reconnect")
		}
	})
	fmt.Println(copyStream(ctx, io.Discard, client, server.URL))
	// Output:
	// resuming from 1 after: unexpected EOF
	// 2 events, 1 reconnect
	// <nil>
}

func ExampleNew() {
	server := flaky()
	defer server.Close()
	base := server.Client().Transport // or an oauth2.Transport, say, so that reconnects pass through it

	client := &http.Client{Transport: transport.New(base, transport.Policy{Delay: time.Millisecond})}
	fmt.Println(copyStream(context.Background(), io.Discard, client, server.URL))
	// Output: <nil>
}

// Prepare gives each reconnect a fresh token, since a stream can outlive the one that opened it.
func ExamplePolicy_prepare() {
	server := flaky()
	defer server.Close()
	freshToken := func(context.Context) (string, error) { return "new", nil }

	policy := transport.Policy{Prepare: func(req *http.Request) error {
		token, err := freshToken(req.Context())
		req.Header.Set("Authorization", "Bearer "+token)
		return err
	}}
	policy.Delay = time.Millisecond
	fmt.Println(copyStream(context.Background(), io.Discard, transport.Wrap(server.Client(), policy), server.URL))
	fmt.Println(server.Requests()[1].Header.Get("Authorization"))
	// Output:
	// <nil>
	// Bearer new
}

// The hooks are enough for metrics.
func ExamplePolicy_hooks() {
	server := flaky()
	defer server.Close()

	policy := transport.Policy{
		OnConnect: func(_ context.Context, c transport.Connection) {
			fmt.Println("connection", c.Number)
		},
		OnAttempt: func(_ context.Context, a transport.Attempt) {
			fmt.Println("attempt", a.Number, "from", a.Cursor, "probe:", a.Probe)
		},
		OnEnd: func(_ context.Context, s transport.Summary) {
			fmt.Println("events:", s.Events, "reconnects:", s.Reconnects, "presumed:", s.Presumed)
		},
	}
	policy.Delay = time.Millisecond
	fmt.Println(copyStream(context.Background(), io.Discard, transport.Wrap(server.Client(), policy), server.URL))
	// Output:
	// connection 1
	// attempt 1 from 1 probe: false
	// connection 2
	// attempt 1 from 2 probe: true
	// events: 2 reconnects: 1 presumed: false
	// <nil>
}

// With a terminal event, a clean cut is a drop, and the end needs no probe.
func ExampleRules_terminal() {
	server := ssetest.NewServer(ssetest.Script{
		Events: []ssetest.Event{{ID: "1", Data: "building"}, {ID: "2", Type: "finished", Data: "ok"}},
		Faults: []ssetest.Fault{{Cut: ssetest.End, At: 22}},
	})
	defer server.Close()

	rules := transport.Rules{
		Terminal: func(e transport.Event) bool { return string(e.Type) == "finished" },
	}
	client := transport.Wrap(server.Client(), transport.Policy{Rules: rules, Delay: time.Millisecond})
	fmt.Println(copyStream(context.Background(), io.Discard, client, server.URL))
	fmt.Println(len(server.Requests()), "requests")
	// Output:
	// <nil>
	// 2 requests
}

// A feed reconnects after every close, until the server answers 204.
func ExampleRules_feed() {
	server := ssetest.NewServer(ssetest.Script{
		Events: ssetest.Numbered(1),
		Faults: []ssetest.Fault{{Cut: ssetest.End}, {Cut: ssetest.End}},
	})
	defer server.Close()

	client := transport.Wrap(server.Client(), transport.Policy{
		Rules:       transport.Rules{Close: transport.CloseReconnect},
		MaxAttempts: math.MaxInt,
		MaxBackoff:  time.Millisecond,
		Delay:       time.Millisecond,
	})
	fmt.Println(copyStream(context.Background(), os.Stdout, client, server.URL))
	// Output:
	// id: 1
	// data: event 1
	//
	// <nil>
}

func ExampleCursor() {
	server := flaky()
	defer server.Close()

	resp, err := transport.Wrap(server.Client(), transport.Policy{Delay: time.Millisecond}).Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	fmt.Println(transport.Cursor(resp), err)
	// Output: 2 <nil>
}
