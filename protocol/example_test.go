package protocol_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// A chat completion that closes early looks complete to net/http. The built-in protocols need no option.
func Example() {
	server := ssetest.NewServer(ssetest.Script{Events: []ssetest.Event{{Data: `{"choices":[{"delta":{"content":"Hel"}}]}`}}})
	defer server.Close()

	client := transport.Wrap(nil, transport.Policy{})
	resp, err := client.Post(server.URL+"/v1/chat/completions", "application/json", strings.NewReader("{}"))
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	fmt.Println(errors.Is(err, transport.ErrNotResumable), len(server.Requests()))
	// Output: true 1
}

// An API whose cursor is in its JSON, and goes back in a query parameter.
func ExampleForPath() {
	server := ssetest.NewServer(ssetest.Script{
		CursorParam: "after",
		Events:      []ssetest.Event{{ID: "1", Raw: "data: {\"seq\":1}\n\n"}, {ID: "2", Raw: "event: finished\ndata: {\"seq\":2}\n\n"}},
		Faults:      []ssetest.Fault{{Cut: ssetest.Destroy, At: 25}},
	})
	defer server.Close()

	jobs := protocol.ForPath("/progress", transport.Rules{
		Cursor:   protocol.JSONCursor("seq"),
		Resume:   protocol.ResumeQuery("after"),
		Terminal: protocol.TerminalTypes("finished"),
	})
	client := transport.Wrap(nil, transport.Policy{Protocols: []transport.Protocol{jobs}})
	resp, err := client.Get(server.URL + "/jobs/7/progress")
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	_, err = io.Copy(os.Stdout, resp.Body)
	fmt.Println(server.Requests()[1].URL, err)
	// Output:
	// data: {"seq":1}
	//
	// event: finished
	// data: {"seq":2}
	//
	// /jobs/7/progress?after=1 <nil>
}

// With evidence, rules leave another service at the same path alone.
func ExampleForPath_evidence() {
	reports := protocol.ForPath("/stream", transport.Rules{
		Name:      "reports",
		Recognize: protocol.TerminalTypes("report.started", "report.page"),
		Terminal:  protocol.TerminalTypes("report.finished"),
	})
	client := transport.Wrap(nil, transport.Policy{Protocols: []transport.Protocol{reports}})

	for _, kind := range []string{"report.started", "weather"} {
		server := ssetest.NewServer(ssetest.Script{Events: []ssetest.Event{{Type: kind, Data: "{}"}}})
		resp, err := client.Post(server.URL+"/stream", "application/json", strings.NewReader("{}"))
		if err != nil {
			panic(err)
		}
		_, err = io.ReadAll(resp.Body)
		fmt.Println(kind, "is partial:", errors.Is(err, transport.ErrNotResumable))
		resp.Body.Close()
		server.Close()
	}
	// Output:
	// report.started is partial: true
	// weather is partial: false
}

// A background response goes on after a drop, and the POST is sent once.
func ExampleOpenAIResponses() {
	created := `data: {"type":"response.created","sequence_number":0,"response":{"id":"resp_1","background":true}}` + "\n\n"
	completed := `data: {"type":"response.completed","sequence_number":1}` + "\n\n"
	server := ssetest.NewServer(ssetest.Script{
		CursorParam: "starting_after",
		Events:      []ssetest.Event{{ID: "0", Raw: created}, {ID: "1", Raw: completed}},
		Faults:      []ssetest.Fault{{Cut: ssetest.Destroy, At: len(created)}},
	})
	defer server.Close()

	client := transport.Wrap(nil, transport.Policy{})
	resp, err := client.Post(server.URL+"/v1/responses", "application/json", strings.NewReader(`{"background":true,"stream":true}`))
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Println(string(body) == created+completed, err)
	for _, r := range server.Requests() {
		fmt.Println(r.Method, r.URL)
	}
	// Output:
	// true <nil>
	// POST /v1/responses
	// GET /v1/responses/resp_1?stream=true&starting_after=0
}

// A server that takes the last id in the query, not in Last-Event-ID.
func ExampleQuery() {
	server := ssetest.NewServer(ssetest.Script{
		CursorParam: "from",
		Events:      ssetest.Numbered(2),
		Faults:      []ssetest.Fault{{Cut: ssetest.Destroy, At: 25}},
	})
	defer server.Close()

	client := transport.Wrap(nil, transport.Policy{Protocols: []transport.Protocol{protocol.Query("from")}})
	resp, err := client.Get(server.URL + "/feed")
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Println(strings.Count(string(body), "data:"), "events;", server.Requests()[1].URL, err)
	// Output: 2 events; /feed?from=1 <nil>
}

// A live feed with no ids is reconnected until the server answers 204.
func ExampleEventSource() {
	server := ssetest.NewServer(ssetest.Script{
		Events: []ssetest.Event{{Data: "tick"}},
		Faults: []ssetest.Fault{{}, {}, {Status: http.StatusNoContent}},
	})
	defer server.Close()

	client := transport.Wrap(nil, transport.Policy{Protocols: []transport.Protocol{protocol.EventSource()}, Delay: -1})
	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Printf("%q %v\n", body, err)
	// Output: "data: tick\n\ndata: tick\n\n" <nil>
}
