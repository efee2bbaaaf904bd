package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

const (
	// A recording stops at this size, however fast the stream.
	recordingSize = 16 << 20
	// enoughCursors gives one event before the cut and two after it.
	enoughCursors = 3
)

// ending is how a recorded connection ended.
type ending string

const (
	stillOpen ending = "open"
	closed    ending = "close"
	dropped   ending = "drop"
)

// A recording is one connection, read with no help from Stitch.
type recording struct {
	request *http.Request // the last, if there were redirects
	header  http.Header
	raw     []byte
	rules   *transport.Rules
	isNtfy  bool

	events     int
	marks      []mark
	heartbeats []time.Time
	retry      time.Duration
	hasRetry   bool
	ending     ending
	watched    time.Duration
	types      map[string]int
	lastType   string
	lastIsDone bool
}

// A mark is an event that sets the cursor.
type mark struct {
	content [sha256.Size]byte
	cursor  [sha256.Size]byte
	end     int // in raw
}

// markOf reports false for a block that is no such event. An id counts even under
// rules with a cursor of their own, since a relay in front of the API goes by ids.
func markOf(rules *transport.Rules, b *sse.Block) (mark, bool) {
	cursor := cursorOf(rules, b)
	if len(cursor) == 0 {
		cursor = b.ID
	}
	content := fmt.Appendf(nil, "%s\n%s\n%s", cursor, b.Type, b.JoinedData())
	return mark{content: sha256.Sum256(content), cursor: sha256.Sum256(cursor)}, b.IsEvent() && len(cursor) > 0
}

// observe records a stream until it ends, or it has been watched for long
// enough and has given enough events, or patience runs out.
func observe(client *http.Client, req *http.Request, policy *transport.Policy, watch, patience time.Duration, c *console) (*recording, error) {
	ctx, cut := context.WithTimeout(req.Context(), patience)
	defer cut()
	resp, err := open(client, req.WithContext(ctx), c)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("no answer came in %v; some servers send none until they have an event", patience.Round(time.Millisecond))
	} else if err != nil {
		return nil, err
	}
	defer resp.Body.Close()

	r := &recording{
		request: resp.Request.WithContext(req.Context()), header: resp.Header,
		rules: rulesFor(policy, resp.Request), types: map[string]int{}, ending: stillOpen,
	}
	var splitter sse.Splitter
	var enough *time.Timer
	began := time.Now()
	for buf := make([]byte, 32<<10); err == nil && len(r.raw)+splitter.Pending() < recordingSize; {
		var n int
		n, err = resp.Body.Read(buf)
		_ = splitter.Feed(buf[:n], func(b *sse.Block) error { r.take(b, policy); return nil })
		if enough == nil && (len(r.marks) >= enoughCursors || r.events >= 2*enoughCursors) {
			enough = time.AfterFunc(watch-time.Since(began), cut)
			defer enough.Stop()
		}
	}
	if errors.Is(err, io.EOF) {
		r.ending = closed
		if rest := splitter.Rest(); rest.IsEvent() {
			r.count(&rest)
		}
	} else if err != nil && ctx.Err() == nil {
		r.ending = dropped
	}
	r.retry, r.hasRetry = splitter.Retry()
	r.watched = time.Since(began)
	return r, nil
}

var heartbeatTypes = []string{"ping", "keepalive", "keep-alive", "heartbeat"}

func (r *recording) take(b *sse.Block, policy *transport.Policy) {
	greeting := len(r.raw) == 0
	r.raw = append(r.raw, b.Raw...)
	if slices.Contains(heartbeatTypes, string(b.Type)) || (b.Raw[0] == ':' && !greeting) {
		r.heartbeats = append(r.heartbeats, time.Now())
	}
	// No URL shows that a server is ntfy, but its first event does.
	if greeting && string(b.Type) == "open" && bytes.Contains(b.Data, []byte(`"topic":`)) {
		if rules := protocol.Ntfy()(r.request); rules != nil {
			r.rules, r.isNtfy = rules, true
			policy.Protocols = append(policy.Protocols, protocol.Ntfy())
		}
	}
	if b.IsEvent() {
		r.count(b)
	}
	if m, ok := markOf(r.rules, b); ok {
		m.end = len(r.raw)
		r.marks = append(r.marks, m)
	}
}

func (r *recording) count(b *sse.Block) {
	r.events++
	r.lastType, r.lastIsDone = string(b.Type), string(b.Data) == "[DONE]"
	r.types[r.lastType]++
}
