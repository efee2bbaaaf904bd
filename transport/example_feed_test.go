package transport_test

import (
	"fmt"
	"net/http"
	"time"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// A feed goes on from a saved cursor, through a drop and a stray 404.
func ExampleFeed() {
	server := ssetest.NewServer(ssetest.Script{
		Greeting: "retry: 1\n\n",
		Events:   ssetest.Numbered(4),
		Faults:   []ssetest.Fault{{Cut: ssetest.Destroy, At: 40}, {Status: http.StatusNotFound}},
	})
	defer server.Close()
	req, _ := http.NewRequest(http.MethodGet, server.URL, nil)
	req.Header.Set("Last-Event-ID", "2")

	policy := transport.Feed()
	policy.IdleTimeout = 2 * time.Minute // about three of the server's heartbeats
	resp, err := transport.Wrap(nil, policy).Do(req)
	if err != nil {
		panic(err)
	}
	for m, err := range transport.Events(resp) {
		fmt.Println(m.Data, "at", m.Cursor, err)
	}
	// Output:
	// event 3 at 3 <nil>
	// event 4 at 4 <nil>
}

// Events reads any event stream, with or without Stitch's transport.
func ExampleEvents() {
	server := ssetest.NewServer(ssetest.Script{Events: []ssetest.Event{{ID: "7", Type: "price", Data: "12"}, {Data: "two\nlines"}}})
	defer server.Close()

	resp, err := http.Get(server.URL)
	if err != nil {
		panic(err)
	}
	for m, err := range transport.Events(resp) {
		fmt.Printf("%q %v\n", m, err)
	}
	// Output:
	// {"price" "12" "7"} <nil>
	// {"message" "two\nlines" "7"} <nil>
}
