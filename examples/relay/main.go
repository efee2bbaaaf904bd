// Relay makes an ordinary streaming handler resumable. Its client loses the
// connection twice, gets every word, and the work is done once.
package main

import (
	"bufio"
	"fmt"
	"log"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

var runs atomic.Int32

// generate knows nothing of ids or of resuming.
func generate(w http.ResponseWriter, r *http.Request) {
	runs.Add(1)
	w.Header().Set("Content-Type", "text/event-stream")
	for word := range strings.FieldsSeq("A stitch in time saves nine [DONE]") {
		select {
		case <-time.After(100 * time.Millisecond):
			if _, err := fmt.Fprintf(w, "data: %s\n\n", word); err != nil {
				return
			}
		case <-r.Context().Done():
			return
		}
	}
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server := ssetest.NewServer(ssetest.Script{
		Handler: relay.New(http.HandlerFunc(generate), relay.Options{}),
		Faults:  []ssetest.Fault{{Cut: ssetest.Destroy, At: 100}, {Cut: ssetest.Destroy, At: 120}},
	})
	defer server.Close()

	resp, err := transport.Wrap(nil, transport.Policy{}).Post(server.URL, "text/plain", strings.NewReader("a proverb"))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if word, ok := strings.CutPrefix(lines.Text(), "data: "); ok && word != "[DONE]" {
			fmt.Print(word, " ")
		}
	}
	fmt.Printf("\n%d connections, %d run\n", len(server.Requests()), runs.Load())
	return lines.Err()
}
