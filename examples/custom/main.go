// Custom resumes an in-house API that has no SSE ids: its cursor is in the
// JSON, and goes back in a query parameter.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"strconv"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server := jobServer()
	defer server.Close()

	jobs := protocol.ForPath("/progress", transport.Rules{
		Cursor:   protocol.JSONCursor("seq"),
		Resume:   protocol.ResumeQuery("after"),
		Terminal: protocol.TerminalJSON("state", "done", "failed"),
	})
	client := transport.Wrap(nil, transport.Policy{Protocols: []transport.Protocol{jobs}})

	resp, err := client.Get(server.URL + "/jobs/7/progress")
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(os.Stdout, resp.Body); err != nil {
		return err
	}
	for _, r := range server.Requests() {
		fmt.Println("the server saw", r.URL)
	}
	return nil
}

// jobServer ends its first response cleanly but early, as a proxy might.
func jobServer() *ssetest.Server {
	var events []ssetest.Event
	for i, state := range []string{"queued", "running", "done"} {
		raw := fmt.Sprintf("data: {\"seq\":%d,\"state\":%q}\n\n", i, state)
		events = append(events, ssetest.Event{ID: strconv.Itoa(i), Raw: raw})
	}
	return ssetest.NewServer(ssetest.Script{
		Events: events, CursorParam: "after",
		Faults: []ssetest.Fault{{Cut: ssetest.End, At: len(events[0].Raw)}},
	})
}
