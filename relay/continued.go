package relay

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

// An AI SDK turn may continue the message of the turn before, as after a tool's approval.
// A page that has reloaded builds that message from nothing, so it needs both runs.
// This file finds the earlier runs, and chain.go serves them.

const (
	// earlierHeader is stored with a turn that continues a message, and is sent to no client.
	// It lists the runs that wrote the message so far, oldest first, each as a place: its
	// stream, and how many of its events belong to the message. It is noEarlierRuns if
	// they cannot stand for the message.
	earlierHeader, noEarlierRuns = "Stitch-Earlier", "none"

	// maxEarlierRuns bounds that header, and the trips to the store that one reader costs.
	maxEarlierRuns = 64
)

// A chatMessage is what the relay reads of a message in a turn's body.
type chatMessage struct {
	ID   string `json:"id"`
	Role string `json:"role"`
}

// continuedMessage returns the assistant's message that a turn's body asks to continue, or nil.
func continuedMessage(body []byte) *chatMessage {
	var fields struct {
		Trigger  string        `json:"trigger"`
		Messages []chatMessage `json:"messages"`
		Message  chatMessage   `json:"message"` // a page may send its last message alone
	}
	_ = json.Unmarshal(body, &fields) // a body of another shape continues nothing
	last := fields.Message
	if len(fields.Messages) > 0 {
		last = fields.Messages[len(fields.Messages)-1]
	}
	if last.Role != "assistant" || fields.Trigger == "regenerate-message" {
		return nil
	}
	return &last
}

// noteEarlierRuns sets earlierHeader in the header that r is about to be opened with.
func noteEarlierRuns(stored http.Header, r *run) {
	stored.Del(earlierHeader) // it is not the handler's to set
	if r.job.continues == nil || r.job.spec.Name == "" {
		return
	}
	ctx, cancel := context.WithTimeout(r.ctx, quickAnswer)
	defer cancel()
	stored.Set(earlierHeader, findEarlierRuns(ctx, r.store, r.job.spec, r.job.continues.ID))
}

// findEarlierRuns returns the value of earlierHeader. A store that fails is no reason to fail the turn.
func findEarlierRuns(ctx context.Context, backend store.Backend, run store.Run, messageID string) string {
	stream, err := backend.LastOpened(ctx, run.Name)
	if err != nil {
		return noEarlierRuns
	}
	info, err := backend.Describe(ctx, stream)
	if err != nil || info.Owner != run.Owner || info.ByByte {
		return noEarlierRuns
	}
	before := info.Header.Get(earlierHeader)
	if before == noEarlierRuns || len(strings.Fields(before)) >= maxEarlierRuns {
		return noEarlierRuns
	}

	turn := turnReader{unanswered: map[string]bool{}}
	for turn.read < info.Count {
		page, err := backend.Read(ctx, stream, turn.read)
		if err != nil || len(page.Events) == 0 {
			return noEarlierRuns
		}
		for _, event := range page.Events {
			turn.take(event)
		}
	}
	if !turn.rebuilds(messageID) || (!turn.done && info.State != store.Complete) {
		return noEarlierRuns
	}
	return strings.TrimSpace(before + " " + wire.Place{Stream: stream, After: turn.content}.String())
}

// A turnReader learns from a turn's stored events whether a replay of them gives its message.
type turnReader struct {
	read    int64
	content int64 // the events up to the abort chunk and [DONE], at which a page would stop reading
	done    bool

	messageID  string
	failed     bool
	unanswered map[string]bool // the ids of tool calls that were left to the page
}

func (t *turnReader) take(event []byte) {
	t.read++
	// Text that is not SSE may come first.
	_, data, _ := bytes.Cut(event, []byte(dataField))
	if t.done = string(data) == sse.Done+"\n"; t.done {
		return
	}
	var chunk struct {
		Type             string `json:"type"`
		MessageID        string `json:"messageId"`
		ToolCallID       string `json:"toolCallId"`
		ProviderExecuted bool   `json:"providerExecuted"`
	}
	_ = json.Unmarshal(data, &chunk) // the SDK decides what to make of any other event
	switch chunk.Type {
	case "abort":
		return
	case "start":
		if chunk.MessageID != "" {
			t.messageID = chunk.MessageID
		}
	case "error":
		t.failed = true
	case "tool-input-available":
		if !chunk.ProviderExecuted {
			t.unanswered[chunk.ToolCallID] = true
		}
	case "tool-approval-request", "tool-output-available", "tool-output-error", "tool-output-denied":
		delete(t.unanswered, chunk.ToolCallID)
	}
	t.content = t.read
}

// rebuilds is false after an error, at which a replay would fail too. It is also false if
// the page ran a tool: no run has that output, and a replay would run the tool again.
func (t *turnReader) rebuilds(messageID string) bool {
	return messageID != "" && t.messageID == messageID && !t.failed && len(t.unanswered) == 0
}

// sentHeader returns a copy of a stream's stored header, for a client.
func sentHeader(info store.Info) http.Header {
	header := info.Header.Clone()
	header.Del(earlierHeader)
	return header
}
