// Package whatwg is the yardstick for tests: the HTML standard's algorithm for
// interpreting an event stream, step by step and with no thought for speed. The
// product does not import it.
package whatwg

import (
	"math"
	"math/big"
	"strings"
	"time"
)

// An Event is one that a browser would dispatch. ID is the last event ID then in force.
type Event struct{ ID, Type, Data string }

// A Stream is all that a browser learns from a body.
type Stream struct {
	Events []Event
	LastID string
	Retry  time.Duration
}

// Parse interprets a whole body. Bytes that are not UTF-8 are left as they are.
func Parse(body string) Stream {
	body = strings.TrimPrefix(body, "\uFEFF")
	body = strings.ReplaceAll(strings.ReplaceAll(body, "\r\n", "\n"), "\r", "\n")
	lines := strings.Split(body, "\n")

	var s Stream
	var data []string
	var eventType, id string
	for _, line := range lines[:len(lines)-1] { // the last has no line end, and is discarded
		name, value, _ := strings.Cut(line, ":")
		value = strings.TrimPrefix(value, " ")
		switch {
		case line == "":
			s.LastID = id
			if data != nil {
				s.Events = append(s.Events, Event{id, eventType, strings.Join(data, "\n")})
			}
			data, eventType = nil, ""
		case name == "event":
			eventType = value
		case name == "data":
			data = append(data, value)
		case name == "id" && !strings.Contains(value, "\x00"):
			id = value
		case name == "retry" && value != "" && strings.Trim(value, "0123456789") == "":
			s.Retry = milliseconds(value)
		}
	}
	return s
}

func milliseconds(digits string) time.Duration {
	ms, _ := new(big.Int).SetString(digits, 10)
	if most := big.NewInt(math.MaxInt64 / int64(time.Millisecond)); ms.Cmp(most) > 0 {
		ms = most
	}
	return time.Duration(ms.Int64()) * time.Millisecond
}

// Samples are bodies that between them use every rule, to seed fuzzers.
var Samples = []string{
	"id: 1\ndata: a\n\nid: 2\nevent: e\ndata: b\ndata:  c\n\n",
	"id: 1\r\ndata: a\r\n\r\n: hi\r\ndata\r\n\r",
	"id: 1\rdata: a\r\r:\rdata:b\r\r\ndata: c\n\r\n",
	"\uFEFFid: 1\ndata: a\n\n\uFEFFdata: b\n\n",
	"id: a\x00b\ndata: a\n\nid\ndata: b\n\nid: 1\nid: 2\n\n",
	"retry: 10\nretry: 1.5\nretry: -1\nretry:\n\nretry: 99999999999999999999\n",
	"data: a\u0085b\u2028c\u2029\n\ndatas: x\nData: y\n data: z\n\n",
	"{\"a\":1}\n{\"b\":2}\ndata: a\nunknown: 1\n: inside\n\nevent: only\n\ndata: half",
	"id: " + strings.Repeat("9", 1500) + "\ndata: " + strings.Repeat("x", 5000) + "\n\nid: 2\ndata: b\n\n",
	"id: 1\n\nid: \x00" + strings.Repeat("9", 1500) + "\n\n",
	"id: 1\n\nid: " + strings.Repeat("9", 1500) + "\x00\n\n",
	"data: " + strings.Repeat("x", 1500) + "\x00\nid: 1\n\n",
	"\xEF\xBB", "\n\n\r\r\n",
}
