package protocol

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
)

// DockerEvents is the Docker daemon's GET /events, also under /v1.NN. Its cursor is an
// event's timeNano, and it ends only with until=. Many APIs have such a path, so [All]
// leaves it out.
//
// The daemon keeps its last 256 events, in memory. A stream goes on only if the daemon
// still has the cursor's own event, and so all that came after it. Otherwise events may
// be lost, and the next one gives ErrExpired: list what you watch, and subscribe again.
// So does a drop before the first event, unless the request has since=. A loss cannot be
// seen until an event comes, so a stream that reaches its until= first ends as if whole.
func DockerEvents() Protocol {
	return func(r *http.Request) *Rules {
		if !request.IsGET(r) || !endsWith(pathOf(r), "/events") {
			return nil
		}
		query := r.URL.Query()
		s := &dockerStream{hasSince: query.Get("since") != ""}
		rules := &Rules{
			Name: "docker-events",
			// API 1.52 and later answer by the request's Accept.
			MediaType: "application/json, application/jsonl, application/x-ndjson",
			Close:     CloseReconnect,
			Cursor:    func(e Event) []byte { return digits(member(e.Data, "timeNano")) },
			Resume:    s.resume,
			Expired:   s.expired,
		}
		if query.Get("until") != "" {
			rules.Close = CloseProbe
		}
		return rules
	}
}

// leastTimeNano is in 2001, and far above the ids that other services count.
const leastTimeNano = 1e18

type dockerStream struct {
	hasSince bool
	// newest is the latest time that the caller has had. The daemon stamps an event
	// before it takes its turn, so that need not be the cursor.
	newest  int64
	resumed bool // no event has come since the last resume
}

func (s *dockerStream) resume(next *http.Request, state State) error {
	if state.Cursor == "" {
		if s.hasSince {
			return nil
		}
		return fmt.Errorf("%w: no event had come, so nothing shows what was missed", failure.ErrExpired)
	}
	nanos, err := strconv.ParseInt(state.Cursor, 10, 64)
	if err != nil || nanos < leastTimeNano {
		// A saved cursor then goes as it is, since it may be another service's.
		s.newest, s.resumed = 0, true
		return cannot("the cursor is not a timeNano of Docker's")
	}
	s.newest, s.resumed = max(s.newest, nanos), true
	next.Header.Del(request.CursorHeader)
	setQuery(next.URL, "since", fmt.Sprintf("%d.%09d", nanos/int64(time.Second), nanos%int64(time.Second)))
	return nil
}

// expired reports whether a resumed connection opens with news, where since= includes the cursor's own event.
func (s *dockerStream) expired(e Event) bool {
	nanos, err := strconv.ParseInt(string(digits(member(e.Data, "timeNano"))), 10, 64)
	if err != nil {
		return false
	}
	lost := s.resumed && nanos > s.newest
	s.newest, s.resumed = max(s.newest, nanos), false
	return lost
}
