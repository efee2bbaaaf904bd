package protocol

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/request"
)

// Ntfy is a subscription to ntfy, GET …/{topic}/sse or …/json. It resumes after the
// last message, and ends only with poll=1. Many APIs have such a path, so [All] leaves it out.
//
// Its limits are ntfy's own:
//
//   - It sends a new open event on each connection.
//   - While it sends a backlog it also sends live messages. Those can come out of order
//     or twice, and a drop at just that moment can skip some.
//   - A quiet topic resumes by time, and a busy one by id: one with more than three
//     messages in a row, each within about a second of the last, or with one that soon
//     after subscribing. ntfy orders ids by posting, not by delivery. So a resume by id
//     misses a scheduled message that falls due in the outage, and after a scheduled
//     message it can repeat others, or end in ErrRestarted.
//   - It does not know the id of a message that was published with "Cache: no", so a
//     resume from there brings the whole cache.
func Ntfy() Protocol {
	keepsAlive := named("event", "keepalive")
	return func(r *http.Request) *Rules {
		inLines := gets(r, "", "/json")
		if !inLines && !gets(r, "", "/sse") {
			return nil
		}
		s := &subscription{since: ntfyParam(r, ntfySince), saved: request.Cursor(r) != ""}
		rules := &Rules{Name: "ntfy", Close: CloseReconnect, Cursor: s.cursor, Heartbeat: keepsAlive, Resume: s.resume}
		if inLines {
			rules.MediaType = ndjson
		}
		if slices.Contains([]string{"1", "yes", "true"}, strings.ToLower(ntfyParam(r, ntfyPoll))) {
			rules.Close = CloseEnd
		}
		return rules
	}
}

// ntfy takes each of these as a header or, failing that, from the query.
var (
	ntfySince = []string{"x-since", "since", "si"}
	ntfyPoll  = []string{"x-poll", "poll", "po"}
)

func ntfyParam(r *http.Request, names []string) string {
	var inHeader, inQuery string
	query := r.URL.Query()
	for _, name := range names {
		inHeader = cmp.Or(inHeader, request.Get(r.Header, name))
		inQuery = cmp.Or(inQuery, query.Get(name))
	}
	return strings.TrimSpace(cmp.Or(inHeader, inQuery))
}

type subscription struct {
	since    string // as the caller asked
	saved    bool   // the caller has a cursor, which overrules since
	placed   bool   // there is a cursor
	messages ntfyMessages
}

func (s *subscription) cursor(e Event) []byte {
	var v [3][]byte
	members(e.Data, []string{"event", "id", "time"}, v[:])
	var cursor []byte
	switch kind := string(text(v[0])); {
	case kind == "message":
		cursor = asCursor(v[1])
		s.messages.note(cursor, unixTime(v[2]))
	case kind == "open" && !s.placed:
		if !s.saved {
			cursor = s.start(v[2])
		}
		s.placed = s.saved
		s.messages.open(unixTime(v[2]))
	}
	s.placed = s.placed || cursor != nil
	return cursor
}

// start is the place to resume from before any message has come: the one that
// the caller asked for, fixed by the server's own clock if it was relative to now.
func (s *subscription) start(opened []byte) []byte {
	back, err := time.ParseDuration(s.since)
	if (err != nil || s.since == "0") && s.since != "" && s.since != "none" {
		return []byte(s.since)
	}
	now, err := strconv.ParseInt(string(opened), 10, 64)
	if err != nil {
		return nil
	}
	return strconv.AppendInt(nil, now-int64(back/time.Second), 10)
}

func (s *subscription) resume(next *http.Request, state State) error {
	next.Header.Del(request.CursorHeader)
	if state.Cursor == "" {
		return nil
	}
	for _, name := range ntfySince {
		request.Delete(next.Header, name)
		setQuery(next.URL, name, "")
	}
	setQuery(next.URL, "since", s.messages.since(state.Cursor))
	return nil
}

// unixTime returns 0 for anything but a whole number.
func unixTime(value []byte) int64 {
	seconds, _ := strconv.ParseInt(string(digits(value)), 10, 64)
	return seconds
}
