package feed_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// The first run fails at an event, and the second begins with it.
func ExampleFollow() {
	server := ssetest.NewServer(ssetest.Script{Greeting: "retry: 1\n\n", Events: ssetest.Numbered(3)})
	defer server.Close()
	dir, _ := os.MkdirTemp("", "feed")
	defer os.RemoveAll(dir)

	req, _ := http.NewRequest(http.MethodGet, server.URL, nil)
	options := feed.Options{Checkpoint: feed.File(filepath.Join(dir, "orders.cursor"))}
	for _, failsAt := range []string{"event 2", ""} {
		err := feed.Follow(req, options, func(m transport.Message) error {
			if m.Data == failsAt {
				return fmt.Errorf("no room for %s", m.Data)
			}
			fmt.Println("handled", m.Data)
			return nil
		})
		fmt.Println("ended with", err)
	}
	// Output:
	// handled event 1
	// ended with no room for event 2
	// handled event 2
	// handled event 3
	// ended with <nil>
}

// This feed has its cursor in each line, takes it back in the query, and has a line for one that is too old.
func ExampleFollow_jsonLines() {
	server := ssetest.NewServer(ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		fmt.Fprint(w, map[string]string{"": `{"seq":1}` + "\n" + `{"se`, "1": `{"seq":2}` + "\n", "2": `{"code":410}` + "\n"}[r.FormValue("since")])
	})})
	defer server.Close()
	req, _ := http.NewRequest(http.MethodGet, server.URL, nil)

	policy := transport.Feed()
	policy.Rules = transport.Rules{
		Cursor:  protocol.JSONCursor("seq"),
		Resume:  protocol.ResumeQuery("since"),
		Expired: protocol.TerminalJSON("code", "410"),
	}
	policy.Delay = time.Millisecond
	err := feed.Follow(req, feed.Options{Policy: &policy}, func(m transport.Message) error {
		fmt.Println(m.Data, "at", m.Cursor)
		return nil
	})
	fmt.Println(errors.Is(err, transport.ErrExpired))
	// Output:
	// {"seq":1} at 1
	// {"seq":2} at 2
	// true
}
