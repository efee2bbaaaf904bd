package web

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/redisstore"
)

// A chatApp is a chat's server, with a model that the test speaks for. It has two
// relays on one Redis. One runs every turn and the other gets all else, so that
// each resume, follow and stop crosses from one to the other.
type chatApp struct {
	t    *testing.T
	keep time.Duration // a finished turn is kept for this long
	// site serves the page and the API; otherSite, another origin, the page alone.
	site, otherSite *httptest.Server
	runner, other   *relay.Relay

	turns     chan *turn   // each run of the handler
	ended     chan error   // each run's Result.Err
	stops     atomic.Int32 // requests that the stop route has answered
	stopsByID atomic.Int32 // DELETEs that have been answered
	replays   atomic.Int32 // requests for the running turn that were sent one
	latest    atomic.Value // the newest turn's stream id
	chats     sync.Map     // each user's messages

	// These hold a turn's POST, the requests for the history and for the running turn, and the release of a chat's name.
	sending, loading, following, releasing gate
	// This holds a stopped turn before it saves its answer.
	saving gate
}

// A turn is a run of the handler. It sends no byte before its first word.
type turn struct {
	words chan string
}

func startChatApp(t *testing.T, redis *dbtest.Redis, page http.Handler, keep time.Duration) *chatApp {
	app := &chatApp{t: t, keep: keep, turns: make(chan *turn, 8), ended: make(chan error, 8)}
	page = withCookie(page)
	app.otherSite = httptest.NewServer(page)
	t.Cleanup(app.otherSite.Close)
	app.runner = app.newRelay(redis)
	app.other = app.newRelay(redis)

	api := http.NewServeMux()
	api.HandleFunc("POST /api/chat", func(w http.ResponseWriter, r *http.Request) {
		app.sending.pass(t.Context())
		app.runner.ServeHTTP(w, r)
	})
	api.HandleFunc("DELETE /api/chat", func(w http.ResponseWriter, r *http.Request) {
		app.other.ServeHTTP(w, r)
		app.stopsByID.Add(1)
	})
	api.Handle("/", app.other)
	api.HandleFunc("GET /api/chat/{id}/history", func(w http.ResponseWriter, r *http.Request) {
		app.loading.pass(r.Context())
		messages, _ := app.chats.Load(user(r))
		json.NewEncoder(w).Encode(messages)
	})
	api.HandleFunc("GET /api/chat/{id}/stream", func(w http.ResponseWriter, r *http.Request) {
		app.following.pass(r.Context())
		app.other.ServeHTTP(w, r)
		if !r.URL.Query().Has("stitch_stream") && w.Header().Get("Stitch-Cursor") != "" {
			app.replays.Add(1)
		}
	})
	api.HandleFunc("POST /api/chat/{id}/stop", func(w http.ResponseWriter, r *http.Request) {
		app.other.ServeHTTP(w, r)
		app.stops.Add(1)
	})
	mux := http.NewServeMux()
	mux.Handle("/api/", app.withCORS(api))
	mux.Handle("/", page)
	app.site = httptest.NewServer(mux)
	t.Cleanup(app.site.Close)
	return app
}

func (a *chatApp) newRelay(redis *dbtest.Redis) *relay.Relay {
	store := redisstore.New(redis.Client(a.t), redisstore.Options{})
	rl := relay.New(http.HandlerFunc(a.answer), relay.Options{
		Store:        store,
		Owner:        user,
		AISDK:        relay.AISDK{Path: "/api/chat"},
		Overlap:      relay.OverlapReplace,
		Keep:         a.keep,
		AllowOrigins: []string{a.otherSite.URL},
		OnEnd: func(_ context.Context, result relay.Result) {
			a.ended <- result.Err
			a.releasing.pass(a.t.Context())
		},
	})
	a.t.Cleanup(func() {
		rl.Shutdown(a.t.Context())
		store.Close()
		assert.Empty(a.t, a.turns, "a turn ran again")
	})
	return rl
}

// withCORS opens the application's own two routes to the other site. The relay's routes are left to AllowOrigins.
func (a *chatApp) withCORS(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		preflight := r.Method == http.MethodOptions && r.URL.RequestURI() == "/api/chat"
		if preflight || strings.HasSuffix(r.URL.Path, "/history") {
			w.Header().Set("Access-Control-Allow-Origin", a.otherSite.URL)
			w.Header().Set("Access-Control-Allow-Credentials", "true")
			w.Header().Set("Access-Control-Allow-Headers", "content-type, stitch-stream")
		}
		if !preflight {
			next.ServeHTTP(w, r)
		}
	})
}

// A message is one of the SDK's.
type message struct {
	ID    string           `json:"id"`
	Role  string           `json:"role"`
	Parts []map[string]any `json:"parts"`
}

// These words make the model call a tool that needs approval, run it, and die with half an answer saved.
const callTool, runTool, crash = "(call)", "(run)", "(crash)"

// answer writes the chunks that the SDK's streamText would.
func (a *chatApp) answer(w http.ResponseWriter, r *http.Request) {
	var chat struct{ Messages []message }
	assert.NoError(a.t, json.NewDecoder(r.Body).Decode(&chat))
	a.chats.Store(user(r), chat.Messages)
	current := &turn{words: make(chan string, 8)}
	a.latest.Store(relay.StreamID(r.Context()))
	a.turns <- current

	before, reply := chat.Messages, message{ID: rand.Text(), Role: "assistant"}
	if last := before[len(before)-1]; last.Role == "assistant" {
		before, reply = slices.Clone(before[:len(before)-1]), last
		reply.Parts = slices.Clone(last.Parts)
	}
	var text string
	started := false
	send := func(format string, args ...any) { fmt.Fprintf(w, "data: "+format+"\n\n", args...) }
	endText := func() {
		if text != "" {
			send(`{"type":"text-end","id":"t"}`)
			reply.Parts, text = append(reply.Parts, map[string]any{"type": "text", "text": text}), ""
		}
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for word := current.next(r.Context()); word != ""; word = current.next(r.Context()) {
		if !started {
			started = true
			send(`{"type":"start","messageId":%q}`, reply.ID)
		}
		switch word {
		case callTool:
			endText()
			send(`{"type":"tool-input-available","toolCallId":"call","toolName":"sew","input":{}}`)
			send(`{"type":"tool-approval-request","toolCallId":"call","approvalId":"approval"}`)
			reply.Parts = append(reply.Parts, toolPart("approval-requested", nil))
		case crash:
			reply.Parts = append(reply.Parts, map[string]any{"type": "text", "text": text, "state": "streaming"})
			a.chats.Store(user(r), append(before, reply))
			panic(http.ErrAbortHandler)
		case runTool:
			send(`{"type":"tool-output-available","toolCallId":"call","output":"sewn "}`)
			reply.Parts[len(reply.Parts)-1] = toolPart("output-available", "sewn ")
		default:
			if text == "" {
				send(`{"type":"text-start","id":"t"}`)
			}
			send(`{"type":"text-delta","id":"t","delta":%q}`, word)
			text += word
		}
	}
	endText()
	if r.Context().Err() != nil {
		a.saving.pass(a.t.Context())
	}
	if started {
		a.chats.Store(user(r), append(before, reply))
	}
	send(`{"type":"finish"}`)
	send("[DONE]")
}

func toolPart(state string, output any) map[string]any {
	return map[string]any{"type": "tool-sew", "toolCallId": "call", "state": state, "output": output, "approval": map[string]string{"id": "approval"}}
}

// next returns the next word, or "" once the turn has finished or been cancelled.
func (r *turn) next(ctx context.Context) string {
	select {
	case word := <-r.words:
		return word
	case <-ctx.Done():
		return ""
	}
}

func (r *turn) say(word string) { r.words <- word }

func (r *turn) finish(lastWord string) {
	r.say(lastWord)
	close(r.words)
}

func user(r *http.Request) string {
	if cookie, err := r.Cookie("user"); err == nil {
		return cookie.Value
	}
	return ""
}

func withCookie(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user(r) == "" {
			http.SetCookie(w, &http.Cookie{Name: "user", Value: rand.Text(), Path: "/"})
		}
		next.ServeHTTP(w, r)
	})
}

// A gate holds its callers while it is shut. It starts open.
type gate struct {
	opened  atomic.Pointer[chan struct{}]
	waiting atomic.Int32
}

func (g *gate) shut() (open func()) {
	opened := make(chan struct{})
	g.opened.Store(&opened)
	return func() { close(opened) }
}

func (g *gate) pass(ctx context.Context) {
	opened := g.opened.Load()
	if opened == nil {
		return
	}
	g.waiting.Add(1)
	defer g.waiting.Add(-1)
	select {
	case <-*opened:
	case <-ctx.Done():
	}
}
