package transport_test

import (
	"fmt"
	"io"
	"strings"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// An error before an answer's first word becomes an ordinary error response, which an SDK retries.
func ExamplePolicy_holdUntilContent() {
	server := ssetest.NewServer(ssetest.Script{Events: []ssetest.Event{
		{Type: "message_start", Data: `{"type":"message_start","message":{}}`},
		{Type: "error", Data: `{"type":"error","error":{"type":"overloaded_error"}}`},
	}})
	defer server.Close()

	client := transport.Wrap(nil, transport.Policy{HoldUntilContent: true})
	resp, err := client.Post(server.URL+"/v1/messages", "application/json", strings.NewReader(`{"stream":true}`))
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Println(resp.StatusCode, string(body), err)
	// Output: 529 {"type":"error","error":{"type":"overloaded_error"}} <nil>
}
