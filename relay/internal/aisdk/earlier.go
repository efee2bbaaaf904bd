package aisdk

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/event"
)

// A turn may continue the message of the turn before, as after a tool's approval. A page
// that has reloaded builds that message from nothing, so it needs the earlier runs too.

const (
	// EarlierHeader is stored with a turn that continues a message, and is sent to no client.
	// Its first value lists the runs that wrote the message so far, oldest first, each as a place:
	// its stream, and how many of its events belong to the message. Its second, if any, has their
	// marks, with commas between them. It is noEarlierRuns if they cannot stand for the message.
	EarlierHeader = "Stitch-Earlier"
	noEarlierRuns = "none"

	// maxEarlierRuns bounds that header, and the trips to the store that one reader costs.
	maxEarlierRuns = 64
)

// An earlierRun wrote the first After events of its stream into the message.
type earlierRun struct {
	wire.Place
	mark string // empty if it was stored with none
}

// earlierRuns reads EarlierHeader. It reports false if the message cannot be replayed.
func earlierRuns(h http.Header) (runs []earlierRun, ok bool) {
	values := h[EarlierHeader]
	if len(values) == 0 {
		return nil, true
	}
	var marks string
	if len(values) > 1 {
		marks = values[1]
	}
	for text := range strings.SplitSeq(values[0], " ") {
		var run earlierRun
		if run.Place, ok = wire.ParsePlace(text); !ok {
			return nil, false
		}
		run.mark, marks, _ = strings.Cut(marks, ",")
		runs = append(runs, run)
	}
	return runs, true
}

// Earlier returns the values of EarlierHeader, for a run that continues m and is about to
// be opened. A store that fails is no reason to fail the turn.
func (m *Message) Earlier(ctx context.Context, backend store.Backend, run store.Run) []string {
	runs, err := m.findRuns(ctx, backend, run)
	if err != nil {
		return []string{noEarlierRuns}
	}
	var places, marks []string
	for _, run := range runs {
		places, marks = append(places, run.String()), append(marks, run.mark)
	}
	return []string{strings.Join(places, " "), strings.Join(marks, ",")}
}

var errNoReplay = errors.New("the earlier runs do not give the message")

func (m *Message) findRuns(ctx context.Context, backend store.Backend, run store.Run) ([]earlierRun, error) {
	id, err := backend.LastOpened(ctx, run.Name)
	if err != nil {
		return nil, err
	}
	stream, info, err := backend.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	runs, ok := earlierRuns(info.Header)
	if !ok || len(runs) >= maxEarlierRuns || info.Owner != run.Owner || info.ByByte {
		return nil, errNoReplay
	}
	turn := turnReader{unanswered: map[string]bool{}}
	for turn.read < info.Count {
		events, err := readEvents(ctx, stream, turn.read)
		if err != nil {
			return nil, err
		}
		for _, stored := range events {
			turn.take(stored)
		}
	}
	if !turn.rebuilds(m.ID) || (!turn.done && info.State != store.Complete) {
		return nil, errNoReplay
	}
	return append(runs, earlierRun{wire.Place{Stream: id, After: turn.content}, info.Mark}), nil
}

// readEvents returns at least one event, or an error.
func readEvents(ctx context.Context, stream store.Stream, after int64) ([][]byte, error) {
	page, err := stream.Read(ctx, after)
	switch {
	case err != nil:
		return nil, err
	case page.Large != nil:
		var whole bytes.Buffer
		err := page.Large(ctx, &whole)
		return [][]byte{whole.Bytes()}, err
	case len(page.Events) == 0:
		return nil, errNoReplay
	}
	return page.Events, nil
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

func (t *turnReader) take(stored []byte) {
	t.read++
	data := event.Data(stored)
	if t.done = isDone(data); t.done {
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
