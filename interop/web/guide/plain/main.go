// Plain is the first server of docs/guides/chat.md.
package main

import (
	"cmp"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/stitch/stitch/relay"
)

// answer stands in for your handler. It knows nothing of resuming.
func answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	for n := 1; n <= 80; n++ {
		select {
		case <-time.After(100 * time.Millisecond):
			_, _ = fmt.Fprintf(w, `data: {"choices":[{"delta":{"content":"%d "}}]}`+"\n\n", n)
		case <-r.Context().Done():
			log.Print("the answer was cancelled")
			return
		}
	}
	_, _ = fmt.Fprint(w, "data: [DONE]\n\n")
}

func main() {
	// No method in the pattern: a stream is resumed by GET and stopped by DELETE.
	http.Handle("/v1/chat/completions", relay.New(http.HandlerFunc(answer), relay.Options{}))
	http.Handle("/", http.FileServer(http.Dir("public")))
	server := &http.Server{Addr: cmp.Or(os.Getenv("ADDR"), "127.0.0.1:8080"), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}
