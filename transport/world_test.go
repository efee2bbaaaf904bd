package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"github.com/stitch/stitch/transport"
)

// A world is one run's server and network.
type world struct {
	r      *rand.Rand
	cancel context.CancelFunc

	policy   transport.Policy
	method   string
	greeting string
	blocks   []string
	ids      []string // of each block; empty if it has none
	replay   int      // how many ids back a resume starts; negative: from the start
	faults   int      // left to inject

	requests, open   int
	stuck            int    // requests since the cursor last moved
	cursor           string // the latest one asked for
	rotated          bool   // the last connection closed between events
	finished         bool   // a connection has run to the stream's end
	hopeless         bool   // something has happened that may rightly end the stream
	mayLackBlankLine bool
	offence          error
	log              []string
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func newWorld(r *rand.Rand, cancel context.CancelFunc) *world {
	w := &world{r: r, cancel: cancel, method: pick(r, "GET", "GET", "GET", "POST"), replay: pick(r, 0, 0, 1, 3, 256, -1), faults: r.IntN(12)}
	w.policy = transport.Policy{
		Delay: pick(r, 0, -1, time.Millisecond), MaxAttempts: pick(r, 2, 8, 50), IdleTimeout: pick(r, time.Second, 5*time.Second),
		Rules: pick(r, terminal, terminal, transport.Rules{}, endAtClose, transport.Rules{Close: transport.CloseReconnect}),
	}
	lineEnd := pick(r, "\n", "\n", "\r\n", "\r")
	w.greeting = strings.ReplaceAll(pick(r, "", "", bom, ": hi\n\n", bom+"retry: 5\n\n"), "\n", lineEnd)

	count, idShare := r.IntN(pick(r, 5, 5, 30, 30, 30, 30, 30, 30, 30, 700)), pick(r, 1, 1, 1, 0.6, 0.2, 0.01)
	var keyed []string // the content of the events with ids
	for i := range count + 1 {
		id, text := "", pick(r, "", "", "", "event: a\n", "event: b\n", ": beat\n")
		// Equal events are common, except in the greeting, where that is a stated limit.
		payload := fmt.Sprint("opening ", i)
		if r.Float64() < idShare {
			id = fmt.Sprint(i)
			text += "id: " + id + "\n"
		}
		if id != "" || strings.Join(w.ids[:min(i, 50)], "") != "" {
			payload = pick(r, "x", "x", "y", "two\ndata: lines", fmt.Sprint(i), strings.Repeat("z", r.IntN(pick(r, 9, 9, 9, 5000))))
		}
		if i == count {
			text, payload = text+"event: fin\n", "{}"
		}
		if id != "" {
			keyed = append(keyed, strings.NewReplacer(": beat\n", "", "id: "+id+"\n", "").Replace(text)+payload)
		}
		w.ids = append(w.ids, id)
		w.blocks = append(w.blocks, strings.ReplaceAll(text+"data: "+payload+"\n\n", "\n", lineEnd))
	}
	// A replay of events that never vary cannot be told from ids that have begun again.
	w.hopeless = w.ids[0] == "" || (w.replay != 0 && len(keyed) > 1 && keyed[0] == keyed[1])
	return w
}

// resumeAt returns the first block to send to a request with this cursor.
func (w *world) resumeAt(cursor string) int {
	if cursor == "" || w.replay < 0 {
		return 0
	}
	at := len(w.ids) - 1
	for w.ids[at] != cursor {
		at--
	}
	from := at + 1
	for back := w.replay; back > 0 && at >= 0; at-- {
		if w.ids[at] != "" {
			from, back = at, back-1
		}
	}
	return from
}

func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	cursor, first := req.Header.Get("Last-Event-ID"), w.requests == 0
	if w.requests++; cursor != w.cursor {
		w.cursor, w.stuck = cursor, 0
	}
	if !first && req.URL.Path != "/moved" {
		w.stuck++
	}
	w.hopeless = w.hopeless || w.stuck >= w.policy.MaxAttempts
	switch {
	case !first && req.Method != "GET":
		w.offence = errors.New("the POST was sent again")
	case req.Context().Err() != nil:
		w.offence = errors.New("a request came after the cancel")
	case w.stuck > w.policy.MaxAttempts:
		w.offence = errors.New("more attempts than the budget")
	}
	if w.offence != nil {
		return w.answer(400, nil), nil
	}

	fault := "none"
	if w.faults > 0 {
		w.faults--
		fault = pick(w.r, "cut", "cut", "cut", "cut", "stall", "close", "close", "refuse", "hang", "busy", "redirect", pick(w.r, "cut", "final", "cancel"))
	}
	w.log = append(w.log, fmt.Sprintf("%s from %q", fault, cursor))
	switch {
	case first:
	case fault == "refuse":
		return nil, pick(w.r, errRefused, io.EOF)
	case fault == "hang":
		<-req.Context().Done()
		return nil, req.Context().Err()
	case fault == "busy":
		return w.answer(pick(w.r, 408, 409, 429, 502, 503), nil, "Retry-After", pick(w.r, "", "7")), nil
	case fault == "redirect":
		return w.answer(pick(w.r, 302, 307), nil, "Location", "/moved"), nil
	case fault == "final" && !w.rotated: // after a close, a refusal rightly passes for the end
		w.hopeless = true
		return w.answer(pick(w.r, 400, 401, 404, 410), nil), nil
	}
	return w.stream(cursor, fault), nil
}

func (w *world) stream(cursor, fault string) *http.Response {
	from, rules := w.resumeAt(cursor), w.policy.Rules
	if rules.Close == transport.CloseReconnect && w.finished {
		return w.answer(204, nil)
	}
	text := w.greeting + strings.Join(w.blocks[from:], "")
	body := &simBody{w: w, text: text, end: io.EOF, closed: make(chan struct{})}
	cut := text[:w.r.IntN(len(text)+1)]
	if w.r.IntN(4) == 0 {
		cut = text[:max(len(text)-w.r.IntN(6), 0)]
	}
	w.rotated = false
	switch {
	case fault == "stall":
		body.text, body.end = cut, nil
	case fault == "cancel":
		body.text, body.end, w.hopeless = cut, context.Canceled, true
	case fault == "close" && rules.Terminal != nil:
		body.text, w.mayLackBlankLine = cut, true
	case fault == "close" && rules.Close != transport.CloseEnd && w.replay == 0 && from < len(w.ids) && w.ids[from] != "":
		// With no Terminal rule, only a close that follows progress can be told from the end.
		body.text, w.rotated = w.greeting+w.blocks[from], true
	case fault != "none":
		body.text, body.end = cut, io.ErrUnexpectedEOF
	default:
		w.rotated, w.finished = true, true
	}
	w.log[len(w.log)-1] += fmt.Sprintf(": %.600q, then %v", body.text, body.end)
	return w.answer(200, body, "Content-Type", "text/event-stream", "Content-Location", "/stream")
}

func (w *world) answer(code int, body *simBody, header ...string) *http.Response {
	if body == nil {
		body = &simBody{w: w, text: "data: an error page\n\n", end: pick(w.r, io.EOF, nil), closed: make(chan struct{})}
	}
	w.open++
	resp := answer(code, header...)
	resp.Body = body
	return resp
}

// simBody gives its text in random pieces, and then end, or silence if that is nil.
type simBody struct {
	w      *world
	text   string
	end    error
	closed chan struct{}
}

func (b *simBody) Read(p []byte) (int, error) {
	n := 0
	if b.text != "" { // a read that meets silence may run beside the caller, so it draws no number
		n = copy(p[:min(len(p), 1+b.w.r.IntN(1<<b.w.r.IntN(13)))], b.text)
		b.text = b.text[n:]
	}
	switch {
	case n > 0 && (b.text != "" || b.end == nil || b.w.r.IntN(2) == 0):
		return n, nil
	case b.end == nil:
		<-b.closed
		return 0, io.ErrClosedPipe
	case b.end == context.Canceled:
		b.w.cancel()
	}
	return n, b.end
}

func (b *simBody) Close() error {
	b.w.open--
	close(b.closed)
	return nil
}
