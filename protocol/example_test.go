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

// A chat completion that closes early looks complete to net/http.
func ExampleAll() {
	server := ssetest.NewServer(ssetest.Script{Events: []ssetest.Event{{Data: `{"choices":[{"delta":{"content":"Hel"}}]}`}}})
	defer server.Close()

	client := transport.Wrap(server.Client(), transport.Policy{Protocols: protocol.All()})
	resp, err := client.Post(server.URL+"/v1/chat/completions", "application/json", strings.NewReader("{}"))
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	fmt.Println(errors.Is(err, transport.ErrNotResumable), len(server.Requests()))
	// Output: true 1
}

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
	client := transport.Wrap(http.DefaultClient, transport.Policy{Protocols: []transport.Protocol{jobs}, Delay: -1})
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
