package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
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
