// Quickstart reads one flaky stream twice with the same code: with a plain
// client, and with Stitch.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func main() {
	fmt.Println("Plain client")
	read(http.DefaultClient)

	fmt.Println("\nWith Stitch")
	read(transport.Wrap(http.DefaultClient, transport.Policy{
		OnAttempt: func(_ context.Context, a transport.Attempt) {
			fmt.Printf("  dropped (%v), resuming after id %s\n", a.Cause, a.Cursor)
		},
	}))
}

// read is ordinary SSE code, which knows nothing of Stitch.
func read(client *http.Client) {
	server := flakyServer()
	defer server.Close()

	resp, err := client.Get(server.URL)
	if err != nil {
		log.Print(err)
		return
	}
	defer resp.Body.Close()

	var words []string
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if word, ok := strings.CutPrefix(lines.Text(), "data: "); ok && word != "[DONE]" {
			words = append(words, word)
		}
	}
	fmt.Printf("  got:   %q\n  error: %v\n", strings.Join(words, " "), lines.Err())
}

// flakyServer sends a sentence word by word, and dies twice in the middle of an event.
func flakyServer() *ssetest.Server {
	words := strings.Fields("A stitch in time saves nine [DONE]")
	events := ssetest.Numbered(len(words))
	for i, word := range words {
		events[i].Data = word
	}
	return ssetest.NewServer(ssetest.Script{
		Events: events,
		Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}, {Cut: ssetest.Destroy, At: 60}},
	})
}
