// Usechat is the second server of docs/guides/chat.md.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/stitch/stitch/relay"
)

type object = map[string]any

// chats stands in for your database. It maps a user and a chat's id to its messages.
var chats sync.Map

// user stands in for your sign-in.
func user(r *http.Request) string {
	if cookie, err := r.Cookie("user"); err == nil {
		return cookie.Value
	}
	return ""
}

func answer(w http.ResponseWriter, r *http.Request) {
	var chat struct {
		ID       string
		Messages []object
	}
	if json.NewDecoder(r.Body).Decode(&chat) != nil || user(r) == "" {
		http.Error(w, "expected a user's chat, as JSON", http.StatusBadRequest)
		return
	}
	key := [2]string{user(r), chat.ID}
	chats.Store(key, chat.Messages) // before the first write, so that a reload finds the question

	w.Header().Set("Content-Type", "text/event-stream")
	send := func(format string, args ...any) error {
		_, err := fmt.Fprintf(w, "data: "+format+"\n\n", args...)
		return err
	}
	id := rand.Text() // sent and saved, so that a replay replaces the saved answer
	text, state := "", "done"
	_ = send(`{"type":"start","messageId":%q}`, id)
	_ = send(`{"type":"text-start","id":"t"}`)
	for n := 1; n <= 80; n++ {
		time.Sleep(100 * time.Millisecond)
		if send(`{"type":"text-delta","id":"t","delta":"%d "}`, n) != nil {
			if !errors.Is(context.Cause(r.Context()), relay.ErrStopped) {
				state = "streaming" // it was cut short, and a reload will say so
			}
			break
		}
		text += fmt.Sprint(n, " ")
	}
	reply := object{"id": id, "role": "assistant", "parts": []object{{"type": "text", "text": text, "state": state}}}
	chats.Store(key, append(chat.Messages, reply)) // before returning, so that whoever gets a 204 finds it
	_ = send(`{"type":"text-end","id":"t"}`)
	_ = send(`{"type":"finish"}`)
	_ = send("[DONE]")
}

func main() {
	streams := relay.New(http.HandlerFunc(answer), relay.Options{
		Owner:   user,
		AISDK:   relay.AISDK{Path: "/api/chat"},
		Overlap: relay.OverlapReplace,
	})
	http.Handle("/api/chat", streams)
	http.Handle("/api/chat/", streams)
	http.HandleFunc("GET /api/chat/{id}/history", func(w http.ResponseWriter, r *http.Request) {
		messages, _ := chats.Load([2]string{user(r), r.PathValue("id")})
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(messages)
	})
	http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if user(r) == "" {
			w.Header().Set("Set-Cookie", "user="+rand.Text()+"; Path=/; HttpOnly; SameSite=Lax")
		}
		http.FileServer(http.Dir("public")).ServeHTTP(w, r)
	})
	server := &http.Server{Addr: cmp.Or(os.Getenv("ADDR"), "127.0.0.1:8080"), ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}
