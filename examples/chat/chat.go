package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stitch/stitch/relay"
)

// A turn is a prompt and its answer.
type turn struct {
	ID     string `json:"id"`    // its stream's, by which the page stops it
	Began  int64  `json:"began"` // in microseconds, by which the page orders the turns
	Prompt string `json:"prompt"`
	Answer string `json:"answer"`
	State  string `json:"state"` // running, complete, stopped or failed
}

// chat is the application. It knows nothing of cursors or of resuming.
type chat struct {
	pace time.Duration

	mu      sync.Mutex
	history map[string][]turn // by visitor
}

// answer streams a "start" event with the turn, a "word" for each word, and an
// "end" with the turn as it was saved.
func (c *chat) answer(w http.ResponseWriter, r *http.Request) {
	if visitor(r) == "" {
		http.Error(w, "This page needs its cookie. Allow cookies, and reload.", http.StatusUnauthorized)
		return
	}
	prompt := strings.TrimSpace(r.PostFormValue("prompt"))
	if prompt == "" {
		http.Error(w, "Type a message first.", http.StatusBadRequest)
		return
	}
	current := turn{ID: relay.StreamID(r.Context()), Began: time.Now().UnixMicro(), Prompt: prompt, State: "running"}
	c.save(visitor(r), current)

	w.Header().Set("Content-Type", "text/event-stream")
	send(w, "start", current)
	err := generate(r.Context(), prompt, c.pace, func(word string) {
		current.Answer += word
		send(w, "word", word)
	})
	switch {
	case err == nil:
		current.State = "complete"
	case errors.Is(context.Cause(r.Context()), relay.ErrStopped):
		current.State = "stopped"
	default:
		current.State = "failed"
	}
	c.save(visitor(r), current)
	send(w, "end", current)
}

// send ignores errors: a write fails only once the relay has cancelled the request's context.
func send(w http.ResponseWriter, kind string, value any) {
	data, _ := json.Marshal(value)
	_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", kind, data)
}

// save adds a turn to a visitor's history, or updates it there.
func (c *chat) save(visitor string, t turn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	turns := c.history[visitor]
	at := slices.IndexFunc(turns, func(saved turn) bool { return saved.ID == t.ID })
	if at < 0 {
		c.history[visitor] = append(turns, t)
		return
	}
	turns[at] = t
}

func (c *chat) serveHistory(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	turns := append([]turn{}, c.history[visitor(r)]...)
	c.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(turns) // fails only if the client has left
}
