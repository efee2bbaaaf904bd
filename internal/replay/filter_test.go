package replay

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/sse"
)

// A stream feeds a filter events that are written as id/data, or id/data/type.
type stream struct {
	Filter
	cursor    string
	events    int64
	allowGaps bool
}

// send returns a letter for each event: new, duplicate or conflict.
func (s *stream) send(events string) (verdicts string) {
	for event := range strings.FieldsSeq(events) {
		parts := append(strings.Split(event, "/"), "")
		id := parts[0]
		block := sse.Block{Data: []byte(parts[1]), Type: []byte(parts[2])}
		verdict := s.Admit(&block, []byte(id), id != "" && id != s.cursor)
		if verdict == New {
			s.events++
			if id != "" {
				s.cursor = id
			}
		}
		verdicts += string("ndc"[verdict])
	}
	return verdicts
}

func (s *stream) reconnect() {
	s.Resume(Connection{HasCursor: s.cursor != "", AllowGaps: s.allowGaps, Events: s.events})
}

func numbered(from, to int) (events string) {
	for id := from; id <= to; id++ {
		events += fmt.Sprintf("%d/x ", id)
	}
	return events
}

func TestVerdicts(t *testing.T) {
	for name, tc := range map[string]struct{ first, second, want string }{
		"exact":                        {"1/a 2/b", "3/c", "n"},
		"inclusive":                    {"1/a 2/b", "2/b 3/c", "dn"},
		"from the start":               {"/hi 1/a 2/b", "/hi 1/a 2/b 3/c", "dddn"},
		"only until a new event":       {"1/a 2/b", "3/c 2/b", "nn"},
		"the same id, other data":      {"1/a 2/b", "2/c", "n"},
		"the first id, other data":     {"1/a 2/b", "1/z", "c"},
		"differs on the way":           {"1/a 2/b 3/c", "1/a 2/z", "dc"},
		"id-less, in order":            {"1/a /x /x", "/x /x /x", "ddn"},
		"each type has its order":      {"1/a /p/ping /x", "/x", "d"},
		"a greeting":                   {"/hi/hello 1/a", "/hi/hello", "d"},
		"a greeting with no type":      {"/hi 1/a", "/hi", "d"},
		"state":                        {"/idle/state 1/a /busy/state", "/idle/state", "n"},
		"state whose changes have ids": {"/idle/state 1/busy/state", "/idle/state", "n"},
		"state with no type":           {"/idle 1/a /busy", "/idle", "n"},
		"state that changed back":      {"/idle/state 1/a /busy/state /idle/state", "/idle/state", "d"},
		"no cursor":                    {"/x", "/x", "n"},
		"the edge of the window":       {numbered(1, 600), "344/x", "d"},
		"past the window":              {numbered(1, 600), "343/x", "n"},
	} {
		var s stream
		s.send(tc.first)
		s.reconnect()
		assert.Equal(t, tc.want, s.send(tc.second), name)
	}
}

func TestInReplay(t *testing.T) {
	var s stream
	s.send("1/a 2/b")
	s.reconnect()
	assert.False(t, s.InReplay())
	s.send("1/a")
	assert.True(t, s.InReplay())
	s.send("2/b")
	assert.False(t, s.InReplay())
	assert.True(t, s.Active())
	s.send("3/c")
	assert.False(t, s.Active())
}

func TestAConflictWithGapsAllowedStartsAfresh(t *testing.T) {
	s := stream{allowGaps: true}
	s.send("1/a 2/b")
	s.reconnect()
	assert.Equal(t, "nn", s.send("1/z 2/b"))
}

func TestABurstIsRememberedAsItsEventsAre(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 300 {
		buf := []byte(":\n")
		count, firstID := 1+random.IntN(2*window), random.IntN(2*runWindow)
		for i := range count {
			if i >= firstID {
				buf = append(buf, pick("", "id: \n", "id: same\n", fmt.Sprintf("id: %d\n", i))...)
			}
			buf = append(buf, pick("", "event: message\n", "event: state\n")+pick("data: a\n\n", "data: b\n\n")...)
		}
		var scanner sse.Scanner
		require.True(t, scanner.Next(buf, new(sse.Block)))
		buf = buf[2:]
		events := scanner.Burst(buf, make([]sse.SimpleEvent, count))
		require.Len(t, events, count)

		var singly, together Filter
		var lastID []byte
		for _, e := range events {
			id, typ, data := e.Fields(buf)
			singly.Admit(&sse.Block{ID: id, Type: typ, Data: data}, id, id != nil && string(id) != string(lastID))
			if id != nil {
				lastID = id
			}
		}
		require.Equal(t, lastID, together.AdmitBurst(buf, events, nil))
		require.Equal(t, singly, together)
	}
}
