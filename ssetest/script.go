package ssetest

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/stitch/stitch/internal/sse"
)

// A Script says what a Server sends, and how its connections fail.
type Script struct {
	// Events are served from the one after the request's cursor. A cursor at the
	// last event gets 204, and an unknown one 410.
	Events []Event
	// Greeting opens every connection, as it is.
	Greeting string
	// LineEnd ends the lines of Events. Empty means "\n".
	LineEnd string
	// CursorParam names the query parameter with the cursor. Empty means the
	// Last-Event-ID header.
	CursorParam string
	// Replay says how the cursor is honoured, where a Fault does not.
	Replay Replay
	// Handler, if set, answers in place of the fields above. Faults still apply.
	Handler http.Handler

	// Faults are for the first requests, in order. Later ones are served whole.
	Faults []Fault
	// Plan, if set, replaces Faults. It is given each request and its number,
	// from 0, one at a time.
	Plan func(n int, r *http.Request) Fault

	// HTTP2 serves HTTP/2 in place of HTTP/1.1, with or without TLS.
	HTTP2 bool
	// TLS serves HTTPS, with a certificate that Server.Client trusts.
	TLS bool
	// Gzip compresses the answers to requests that accept it.
	Gzip bool
	// CloseDelimited sends HTTP/1.1 bodies with neither length nor chunks, so
	// that a cut looks like a clean end.
	CloseDelimited bool
}

// An Event is one event of a Script. An empty ID or Type is left out.
type Event struct {
	ID, Type, Data string
	// Raw, if set, is sent as it is. ID then only tells the server where the cursor points.
	Raw string
}

// Numbered returns n events with the ids 1 to n, and the data "event 1" and so on.
func Numbered(n int) []Event {
	events := make([]Event, n)
	for i := range events {
		id := strconv.Itoa(i + 1)
		events[i] = Event{ID: id, Data: "event " + id}
	}
	return events
}

// Replay is how a server honours a cursor. The zero value is Exclusive in a
// Script, and the Script's choice in a Fault.
type Replay int

const (
	// Exclusive resumes after the cursor's event, as the standard intends.
	Exclusive Replay = iota + 1
	// Inclusive sends the cursor's event again.
	Inclusive
	// FromStart ignores the cursor.
	FromStart
)

// A Fault is what happens to one request. The zero value serves it whole.
type Fault struct {
	// Cut breaks the response after At bytes of its body, as sent. A shorter body is not cut.
	Cut Cut
	At  int
	// Replay overrides Script.Replay.
	Replay Replay
	// Status, if set, is answered with Body in place of the stream.
	Status int
	Body   string
	// Location, if set, redirects there, with Status or else 302.
	Location string
	// Header is added to the response.
	Header http.Header
}

func (s *Script) fault(n int, r *http.Request) Fault {
	switch {
	case s.Plan != nil:
		return s.Plan(n, r)
	case n < len(s.Faults):
		return s.Faults[n]
	}
	return Fault{}
}

func (s *Script) cursor(r *http.Request) string {
	if s.CursorParam != "" {
		return r.URL.Query().Get(s.CursorParam)
	}
	return r.Header.Get("Last-Event-ID")
}

// answer ignores write errors: they mean a cut, or that the client has left.
func (s *Script) answer(w http.ResponseWriter, r *http.Request, f Fault) {
	switch {
	case f.Location != "":
		w.Header().Set("Location", f.Location)
		f.Status = cmp.Or(f.Status, http.StatusFound)
		fallthrough
	case f.Status != 0:
		w.WriteHeader(f.Status)
		_, _ = io.WriteString(w, f.Body)
		return
	case s.Handler != nil:
		s.Handler.ServeHTTP(w, r)
		return
	}

	events, status := s.eventsAfter(s.cursor(r), cmp.Or(f.Replay, s.Replay))
	if status != http.StatusOK {
		w.WriteHeader(status)
		return
	}
	if w.Header().Get("Content-Type") == "" {
		w.Header().Set("Content-Type", sse.MediaType)
	}
	control := http.NewResponseController(w)
	_, _ = io.WriteString(w, s.Greeting)
	_ = control.Flush()
	for _, e := range events {
		if _, err := io.WriteString(w, e.wire(cmp.Or(s.LineEnd, "\n"))); err != nil {
			return
		}
		_ = control.Flush()
	}
}

func (s *Script) eventsAfter(cursor string, replay Replay) ([]Event, int) {
	if cursor == "" || replay == FromStart {
		return s.Events, http.StatusOK
	}
	at := slices.IndexFunc(s.Events, func(e Event) bool { return e.ID == cursor })
	switch {
	case at < 0:
		return nil, http.StatusGone
	case replay == Inclusive:
		return s.Events[at:], http.StatusOK
	case at == len(s.Events)-1:
		return nil, http.StatusNoContent
	}
	return s.Events[at+1:], http.StatusOK
}

func (e Event) wire(lineEnd string) string {
	if e.Raw != "" {
		return e.Raw
	}
	var out strings.Builder
	if e.ID != "" {
		out.WriteString("id: " + e.ID + lineEnd)
	}
	if e.Type != "" {
		out.WriteString("event: " + e.Type + lineEnd)
	}
	data := strings.ReplaceAll(strings.ReplaceAll(e.Data, "\r\n", "\n"), "\r", "\n")
	for line := range strings.SplitSeq(data, "\n") {
		out.WriteString("data: " + line + lineEnd)
	}
	return out.String() + lineEnd
}
