// Chat serves a small chat page whose answers survive a cut connection, a reload
// and a second tab. The model is made up, so it needs no key and no network.
//
//	go run ./examples/chat
package main

import (
	"crypto/rand"
	"embed"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"time"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

//go:embed page
var files embed.FS

// conversation is the name of every run. Names belong to an owner, and here each
// visitor has one conversation.
const conversation = "main"

func main() {
	port := flag.Int("port", 8080, "the loopback port to listen on; 0 picks a free one")
	pace := flag.Duration("pace", 120*time.Millisecond, "how long the model takes for a word")
	flag.Parse()
	if err := run(*port, *pace); err != nil {
		log.Fatal(err)
	}
}

func run(port int, pace time.Duration) error {
	page, err := fs.Sub(files, "page")
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return fmt.Errorf("%w; choose another port with -port", err)
	}
	fmt.Printf("Open http://%s\n", listener.Addr())
	server := &http.Server{Handler: routes(page, pace), ReadHeaderTimeout: 10 * time.Second}
	return server.Serve(listener)
}

func routes(page fs.FS, pace time.Duration) http.Handler {
	chat := &chat{pace: pace, history: map[string][]turn{}}
	streams := relay.New(http.HandlerFunc(chat.answer), relay.Options{
		Owner:          visitor,
		Name:           func(*http.Request) string { return conversation },
		Overlap:        relay.OverlapRefuse, // two tabs may send at once
		Terminal:       func(e transport.Event) bool { return string(e.Type) == "end" },
		StopGrace:      time.Second, // for the handler to say that it was stopped
		MaxRequestSize: 128 << 10,
	})
	follow := func(w http.ResponseWriter, r *http.Request) { streams.Follow(w, r, conversation) }

	network := newNetwork()
	mux := http.NewServeMux()
	// These two have no method, since a stream is resumed by GET and stopped by DELETE at its own path.
	mux.Handle("/api/answer", network.carry(streams))
	mux.Handle("/api/running", network.carry(http.HandlerFunc(follow)))
	mux.HandleFunc("GET /api/history", chat.serveHistory)
	mux.HandleFunc("POST /api/cut", network.cut)
	mux.Handle("/", welcome(http.FileServerFS(page)))
	return http.NewCrossOriginProtection().Handler(mux)
}

// visitorCookie stands in for a real application's session.
const visitorCookie = "stitch_chat_visitor"

func visitor(r *http.Request) string {
	cookie, err := r.Cookie(visitorCookie)
	if err != nil {
		return ""
	}
	return cookie.Value
}

// welcome gives a new visitor a cookie.
func welcome(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if visitor(r) == "" {
			//nolint:gosec // not Secure, since the example is plain HTTP on loopback
			http.SetCookie(w, &http.Cookie{Name: visitorCookie, Value: rand.Text(), Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
		}
		next.ServeHTTP(w, r)
	})
}
