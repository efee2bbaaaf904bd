// Package aisdk has all that the relay knows of Vercel's AI SDK: its chat routes, what
// a turn's run needs, and the messages that several turns write. It serves no request.
package aisdk

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// Routes are the paths of one chat endpoint. The zero value has none.
type Routes struct {
	enabled bool
	path    string // escaped, with no slash at its end
}

// NewRoutes takes the SDK's api option, as people type it.
func NewRoutes(api string) Routes {
	api = strings.TrimSpace(api)
	path := url.URL{Path: strings.TrimRight("/"+strings.TrimPrefix(api, "/"), "/")}
	return Routes{enabled: api != "", path: path.EscapedPath()}
}

// An Action is what a request asks of one chat.
type Action string

// The actions are the last part of a route's path.
const (
	None   Action = ""
	Follow Action = "stream"
	Stop   Action = "stop"
)

var methods = map[Action]string{Follow: http.MethodGet, Stop: http.MethodPost}

// Match splits Path/{chat}/{action}. The SDK escapes an id's slashes. An OPTIONS request matches any action.
func (rs Routes) Match(r *http.Request) (chat string, action Action) {
	if !rs.enabled {
		return "", None
	}
	rest, below := strings.CutPrefix(r.URL.EscapedPath(), rs.path+"/")
	escaped, last, _ := strings.Cut(rest, "/")
	chat, err := url.PathUnescape(escaped)
	method, known := methods[Action(last)]
	if !below || err != nil || !known || (r.Method != method && r.Method != http.MethodOptions) {
		return "", None
	}
	return chat, Action(last)
}

// Header returns the header that marks the SDK's streams if r is for a turn or a chat's stream, or else nil.
// A client that sees it does not stop the run when its caller leaves. The header must not be changed.
func (rs Routes) Header(r *http.Request) http.Header {
	if _, action := rs.Match(r); action == Follow || rs.isAtPath(r) {
		return streamHeader
	}
	return nil
}

func (rs Routes) isAtPath(r *http.Request) bool {
	return rs.enabled && strings.TrimSuffix(r.URL.EscapedPath(), "/") == rs.path
}

var streamHeader = http.Header{wire.AISDKHeader: {"v1"}}

// A Turn is what a run needs to know of a chat's turn. The zero value is a run that is none.
type Turn struct {
	// Chat is the chat's id. A body that has none is the handler's to refuse.
	Chat string
	// Header has the fields that the stream gets, unless its handler sets them.
	Header http.Header
	// AtStop is the data of the events that end the stream cleanly at a stop.
	AtStop []string
	// IsLast reports whether an event's data ends the stream.
	IsLast func(data []byte) bool
	// Continues is the assistant's message to which the turn adds, or nil.
	Continues *Message
}

// A Message is what the relay reads of a message in a turn's body.
type Message struct {
	ID   string `json:"id"`
	Role string `json:"role"`
}

// Turn describes a new request, given the outline of its body. It reports false for one that is no turn.
func (rs Routes) Turn(r *http.Request, outline []byte) (Turn, bool) {
	if r.Method != http.MethodPost || !rs.isAtPath(r) {
		return Turn{}, false
	}
	var body struct {
		ID       string    `json:"id"`
		Trigger  string    `json:"trigger"`
		Messages []Message `json:"messages"`
		Message  Message   `json:"message"` // a page may send its last message alone
	}
	_ = json.Unmarshal(outline, &body) // a member of another shape stays empty
	turn := Turn{Chat: body.ID, Header: streamHeader, AtStop: []string{`{"type":"abort"}`, sse.Done}, IsLast: isDone}
	last := body.Message
	if len(body.Messages) > 0 {
		last = body.Messages[len(body.Messages)-1]
	}
	if last.Role == "assistant" && body.Trigger != "regenerate-message" {
		turn.Continues = &last
	}
	return turn, true
}

func isDone(data []byte) bool { return string(data) == sse.Done }
