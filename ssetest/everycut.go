package ssetest

import (
	"fmt"
	"reflect"
	"testing"
	"time"
)

// A client that waits slowPause before it reconnects still has its production delay.
// That is borne only if all the cuts together take less than longestTest.
const (
	slowPause   = 2500 * time.Millisecond
	longestTest = time.Minute
)

// EveryCut checks that a drop makes no difference to a client. It calls read
// with a server that plays script whole, and then, for every offset of the first
// response's body, with a new server that cuts it there. The test fails at the
// first offset where read returns an error or a result that is not deeply equal
// to the uncut one. The script's own Faults and Plan are not used.
//
// A cut that looks like a clean end is not made before the first byte of Events, where
// no client could tell it from a stream that has none.
//
// The client should reconnect at once. If it waits for seconds, so that all the cuts
// would take over a minute, the test fails at the start and says so.
func EveryCut[T any](t testing.TB, script Script, cut Cut, read func(*Server) (T, error)) {
	t.Helper()
	first := 0
	if cut == End || (cut == Destroy && script.CloseDelimited) {
		first = 1
		if script.Handler == nil && !script.Gzip {
			first += len(script.Greeting)
		}
	}
	everyCut(t, script, cut, read, first, false)
}

// EveryCutWholeOrError is [EveryCut] for a stream that cannot resume, such as a model's
// answer: read may return an error, but no part of the stream may pass for the whole.
// With [End] that takes a last event which the client knows, such as [DONE].
func EveryCutWholeOrError[T any](t testing.TB, script Script, cut Cut, read func(*Server) (T, error)) {
	t.Helper()
	everyCut(t, script, cut, read, 0, true)
}

func everyCut[T any](t testing.TB, script Script, cut Cut, read func(*Server) (T, error), first int, mayFail bool) {
	t.Helper()
	script.Plan = nil
	var pause time.Duration
	run := func(fault Fault) (result T, size int, err error) {
		script.Faults = []Fault{fault}
		server := NewServer(script)
		defer server.Close()
		result, err = read(server)
		server.Close() // the handler may still be counting
		pause = server.pause
		if len(server.sent) > 0 {
			size = server.sent[0]
		}
		return result, size, err
	}

	want, size, err := run(Fault{})
	switch {
	case err != nil:
		t.Errorf("ssetest: with no cut: %v", err)
		return
	case size == 0:
		t.Errorf("ssetest: there is nothing to cut: the first response, if any, had no body")
		return
	}
	for at := first; at <= size; at++ {
		// Only the first two runs count, so that a busy machine cannot fail a later one.
		if total := pause * time.Duration(size+1); at <= first+1 && pause >= slowPause && total > longestTest {
			t.Errorf("ssetest: the client waits %v before it reconnects, so %d cuts would take %v or more. "+
				"Take the wait out for this test; with Stitch, set Policy.Delay to -1", pause.Round(100*time.Millisecond), size+1, total.Round(time.Second))
			return
		}
		got, _, err := run(Fault{Cut: cut, At: at})
		switch {
		case err != nil && mayFail:
		case err != nil:
			t.Errorf("ssetest: cut at byte %d of %d: %v", at, size, err)
			return
		case !reflect.DeepEqual(got, want):
			t.Errorf("ssetest: cut at byte %d of %d: the result differs\n%s", at, size, difference(want, got))
			return
		}
	}
}

// difference shows two values around the first place where they part.
func difference[T any](want, got T) string {
	const before, after = 40, 80
	a, b := show(want), show(got)
	at := 0
	for at < len(a) && at < len(b) && a[at] == b[at] {
		at++
	}
	excerpt := func(text []rune) string {
		from, to := max(at-before, 0), min(at+after, len(text))
		out := string(text[from:to])
		if from > 0 {
			out = "…" + out
		}
		if to < len(text) {
			out += "…"
		}
		return out
	}
	return fmt.Sprintf("uncut: %s\n  cut: %s", excerpt(a), excerpt(b))
}

func show[T any](value T) []rune {
	switch any(value).(type) {
	case []byte, [][]byte, []string:
		return []rune(fmt.Sprintf("%q", any(value)))
	}
	return []rune(fmt.Sprintf("%#v", value))
}
