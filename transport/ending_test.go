package transport_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

const fin = "event: fin\ndata: {}\n\n"

var (
	terminal = transport.Rules{Terminal: ofType("fin")}
	once     = []string{""}
)

func TestEndings(t *testing.T) {
	mayEnd := transport.Rules{Terminal: ofType("never"), MayEnd: ofType("fin")}
	probed := func(answer conn, err error) scenario {
		return scenario{conns: []conn{clean(ev(1, 2)), answer}, want: ev(1, 2), err: err, cursors: []string{"", "2"}}
	}
	endsItself := func(last string) scenario {
		return scenario{conns: []conn{clean(ev(1) + last)}, want: ev(1) + last, cursors: once}
	}
	run(t, map[string]scenario{
		"events after the terminal": {rules: terminal, conns: []conn{drop(ev(1) + fin + ev(2) + "data: ha")}, want: ev(1) + fin + ev(2), cursors: once},
		"close after MayEnd":        {rules: mayEnd, conns: []conn{clean(ev(1) + fin)}, want: ev(1) + fin, cursors: once},
		"drop after MayEnd":         {rules: mayEnd, conns: []conn{drop(fin)}, want: fin, err: transport.ErrNotResumable},
		"close before the terminal": {rules: terminal, conns: []conn{clean(ev(1)), clean(fin)}, want: ev(1) + fin},
		"truncated, yet fine":       {rules: terminal, conns: []conn{clean("data: a\n\n")}, want: "data: a\n\n", err: transport.ErrNotResumable},
		"the terminal among many":   {rules: terminal, conns: []conn{drop(span(1, 9) + fin + span(10, 19))}, want: span(1, 9) + fin + span(10, 19), cursors: once},
		"a false end among many": {
			rules: transport.Rules{FalseEnd: ofType("fin")}, conns: []conn{clean(span(1, 9) + fin + span(10, 19))}, want: span(1, 9),
			err: transport.ErrNotResumable, cursors: once,
		},
		"session in the stream": {
			conns: []conn{drop("event: endpoint\ndata: /m?session=1\n\n")}, want: "event: endpoint\ndata: /m?session=1\n\n",
			err: transport.ErrNotResumable, cursors: once,
		},
		"AllowGaps": {
			rules: transport.Rules{AllowGaps: true}, conns: []conn{drop("data: a\n\n"), drop("data: a\n\n")}, want: "data: a\n\ndata: a\n\n",
		},
		"attempts off": {
			policy: transport.Policy{MaxAttempts: -1}, conns: []conn{drop(ev(1))}, want: ev(1), err: transport.ErrNotResumable, cursors: once,
		},
		"CloseEnd": {rules: endAtClose, conns: []conn{clean(ev(1))}, want: ev(1), cursors: once},
		"CloseReconnect": {
			rules: transport.Rules{Close: transport.CloseReconnect},
			conns: []conn{clean(ev(1)), clean(""), clean(""), clean(ev(2))}, want: ev(1, 2), cursors: []string{"", "1", "1", "1", "2"},
		},
		"close with no cursor": {conns: []conn{clean("data: a\n\n: by")}, want: "data: a\n\n: by", cursors: once},
		"[DONE]":               endsItself("data: [DONE]\n\n"),
		"done":                 endsItself("event: done\ndata: x\n\n: bye\n"),
		"end":                  endsItself("event: end\n\n"),
		"complete":             endsItself("event: complete\ndata:\n\n"),

		"probe finds more": {conns: []conn{clean(ev(1) + ": ha"), clean(ev(2)), clean("")}, want: ev(1, 2), cursors: []string{"", "1", "2"}},
		"probe: 400":       probed(status(400), nil),
		"probe: 404":       probed(status(404), nil),
		"probe: 410":       probed(status(410), transport.ErrExpired),
		"probe: replay":    probed(clean(ev(1, 2)), nil),
		"probe: restart":   probed(clean("id: 1\ndata: other\n\n"), nil),
		"probe: a new greeting each time": {
			conns: []conn{clean(data("hi 1") + ev(1)), clean(data("hi 2")), clean(data("hi 3")), clean(data("hi 4"))},
			want:  data("hi 1") + ev(1) + data("hi 2", "hi 3"),
		},
		"probe: 503": {conns: []conn{clean(ev(1)), status(503), clean(ev(2))}, want: ev(1, 2)},
		"half an event is owed": {
			policy: transport.Policy{MaxAttempts: 2}, conns: []conn{drop(ev(1) + "id: 2\ndata: ev"), clean(""), clean("")},
			want: ev(1), err: transport.ErrExhausted,
		},
	})
}

func TestTails(t *testing.T) {
	finTail := fin[:len(fin)-1]
	confirmed := func(second conn, want string) scenario {
		return scenario{rules: terminal, conns: []conn{clean(ev(1) + finTail), second}, want: ev(1) + want, cursors: []string{"", "1"}}
	}
	halfTwice := func(script ssetest.Script, tail string) scenario {
		return scenario{script: script, conns: []conn{clean(ev(1) + tail), clean(tail), clean(ev(2))}, want: ev(1, 2)}
	}
	run(t, map[string]scenario{
		"last event unterminated": {conns: []conn{clean("data: a\n\ndata: [DONE]\n")}, want: "data: a\n\ndata: [DONE]\n", cursors: once},
		"[DONE] after ids":        {conns: []conn{clean(ev(1) + "data: [DONE]")}, want: ev(1) + "data: [DONE]"},
		"terminal":                {rules: terminal, conns: []conn{clean("data: a\n\n" + finTail)}, want: "data: a\n\n" + finTail, cursors: once},
		"MayEnd": {
			rules: transport.Rules{Terminal: ofType("never"), MayEnd: ofType("fin")},
			conns: []conn{clean("data: a\n\nevent: fin\ndata: bye")}, want: "data: a\n\nevent: fin\ndata: bye",
		},
		"half a terminal": {
			rules: terminal, conns: []conn{clean("data: a\n\nevent: fin\ndata: {\"a")}, want: "data: a\n\n", err: transport.ErrNotResumable,
		},
		"a terminal with no data yet": {
			rules: terminal, conns: []conn{clean("data: a\n\nevent: fin\n")}, want: "data: a\n\n", err: transport.ErrNotResumable,
		},
		"terminal, made whole": confirmed(clean(fin), fin),
		"terminal, same again": confirmed(clean(finTail), finTail),
		"terminal, then 503":   confirmed(status(503), finTail),
		"terminal, restarted":  confirmed(clean("id: 1\ndata: other\n\n"), finTail),
		"the same tail twice": {
			conns: []conn{clean(ev(1) + "id: 2\ndata: b"), clean("id: 2\ndata: b")}, want: ev(1) + "id: 2\ndata: b", cursors: []string{"", "1"},
		},
		"the same half JSON twice": halfTwice(ssetest.Script{}, "id: 2\ndata: {\"t\":\"he"),
		"the same unframed cut":    halfTwice(ssetest.Script{CloseDelimited: true}, "id: 2\ndata: eve"),
	})
}

func TestASecondLookAtTheLastEventIsBrief(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := virtual(transport.Policy{}, func(n int, r *http.Request) (*http.Response, error) {
			return streamOf(r, func(ctx context.Context, w io.Writer) error {
				if n == 0 {
					io.WriteString(w, ev(1)+"data: [DONE]\n")
					return nil
				}
				<-ctx.Done()
				return ctx.Err()
			}), nil
		})
		began := time.Now()
		got, err := readAll(t, client, request(t, "GET", nowhere, ""))
		require.NoError(t, err)
		assert.Equal(t, ev(1)+"data: [DONE]\n", got)
		assert.Equal(t, 2*time.Second, time.Since(began))
	})
}
