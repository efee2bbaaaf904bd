package protocol_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

func printAnswer(p transport.Protocol, url string) {
	client := transport.Wrap(nil, transport.Policy{Protocols: []transport.Protocol{p}, Delay: -1})
	defer client.CloseIdleConnections()
	resp, err := client.Get(url)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	fmt.Printf("%spartial: %t\n", text, err != nil)
}

func ExampleForPath_jsonLines() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		io.WriteString(w, `{"row":1}`+"\n"+`{"ro`)
	}))
	defer server.Close()

	exports := protocol.ForPath("/export", transport.Rules{
		MediaType: "application/x-ndjson",
		Terminal:  protocol.TerminalJSON("state", "done", "failed"),
	})
	printAnswer(exports, server.URL+"/export")
	// Output:
	// {"row":1}
	// partial: true
}

func ExampleJSONCursor_feedOfLines() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("since") == "1-a" {
			io.WriteString(w, `{"seq":"2-b"}`+"\n"+`{"last_seq":"2-b"}`+"\n")
		} else {
			io.WriteString(w, `{"seq":"1-a"}`+"\n"+`{"seq":"2-`)
		}
	}))
	defer server.Close()

	changes := func(r *http.Request) *transport.Rules {
		if !strings.HasSuffix(r.URL.Path, "/_changes") || r.URL.Query().Get("feed") != "continuous" {
			return nil
		}
		return &transport.Rules{
			MediaType: "application/json",
			Cursor:    protocol.JSONCursor("seq"),
			Resume:    protocol.ResumeQuery("since"),
			Terminal:  func(e transport.Event) bool { return bytes.HasPrefix(e.Data, []byte(`{"last_seq":`)) },
		}
	}
	printAnswer(changes, server.URL+"/db/_changes?feed=continuous")
	// Output:
	// {"seq":"1-a"}
	// {"seq":"2-b"}
	// {"last_seq":"2-b"}
	// partial: false
}
