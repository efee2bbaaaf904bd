package transport_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/transport"
)

func data(texts ...string) (out string) {
	for _, text := range texts {
		out += "data: " + text + "\n\n"
	}
	return out
}

func TestReplays(t *testing.T) {
	resumed := func(first, second, fresh string) scenario {
		return scenario{conns: []conn{drop(first), drop(second)}, want: first + fresh}
	}
	restarted := func(first, second string) scenario {
		s := resumed(first, second, "")
		s.err = transport.ErrRestarted
		return s
	}
	other := func(id int) string { return fmt.Sprintf("id: %d\ndata: other\n\n", id) }
	var tokens string
	for i := range 1000 {
		tokens += data(fmt.Sprint(i))
	}
	const ping, hello = "event: ping\ndata: {}\n\n", "event: hello\ndata: hi\n\n"

	gaps := resumed(ev(1, 2), other(1)+other(2), other(1)+other(2))
	gaps.rules.AllowGaps = true
	ownCursor := resumed("id: a\n"+data("1"), "id: b\n"+data("1", "2"), data("2"))
	ownCursor.rules.Cursor = func(e transport.Event) []byte { return e.Data }

	run(t, map[string]scenario{
		"inclusive":               resumed(ev(1, 2), ev(2, 3), ev(3)),
		"in other line ends":      resumed(ev(1, 2), "data:event 2\rid:2\r\r"+ev(3), ev(3)),
		"256 before the cursor":   resumed(span(1, 600), span(344, 601), ev(601)),
		"further back: the limit": resumed(span(1, 600), span(343, 344), span(343, 344)),
		"from the start":          resumed(span(1, 3), ": hi\n"+ev(1)+": old\n"+span(2, 4), ": hi\n"+ev(4)),
		"from a distant start":    resumed(span(1, 5000), span(1, 5001), ev(5001)),
		"only until a new event":  resumed(ev(1, 2), ev(3, 2), ev(3, 2)),
		"the rules' own cursor":   ownCursor,
		"no cursor, no dropping":  resumed(ev(1)+"id:\n"+data("a"), data("a")+ev(1), data("a")+ev(1)),

		"id-less after the cursor":    resumed(ev(1)+data("a", "a", "b"), data("a", "a", "b", "b"), data("b")),
		"id-less, not replayed":       resumed(ev(1)+data("a", "b"), data("b", "c"), data("b", "c")),
		"id-less in a replay":         resumed(ev(1, 2)+data("a")+ev(3)+data("b"), ev(2)+data("a")+ev(3)+data("b", "a"), data("a")),
		"a long id-less run":          resumed(ev(1)+tokens, tokens+data("new"), data("new")),
		"a long run of pings":         resumed(ev(1)+strings.Repeat(ping, 100), strings.Repeat(ping, 80)+data("new"), data("new")),
		"pings that are not replayed": resumed(ev(1)+ping+ev(2)+ping+data("a"), ev(1, 2)+data("a", "b"), data("b")),
		"the greeting":                resumed(hello+ev(1, 2), hello+ev(3)+hello, ev(3)+hello),
		"another greeting":            resumed(data("hi 1")+ev(1, 2), data("hi 2")+ev(2, 3), data("hi 2")+ev(3)),
		"ids in blocks of their own":  resumed(data("a")+"id: 1\n\n"+data("b")+"id: 2\n\n", data("a")+"id: 1\n\n"+data("b")+"id: 2\n\n"+data("a"), data("a")),
		"a block that says where":     resumed(ev(1), "id: 1\n\n"+ev(2), ev(2)),

		"the first id, in a block of its own, on a resumed connection": {
			header: []string{"Last-Event-ID", "0"}, conns: []conn{drop(data("a")), drop(data("a") + "id: 1\n\n" + data("a"))},
			want: data("a") + "id: 1\n\n" + data("a"),
		},
		"nothing is a repeat of nothing": {
			header: []string{"Last-Event-ID", "1"}, conns: []conn{drop(""), drop("id: 1\n\n" + ev(2))}, want: "id: 1\n\n" + ev(2),
		},
		"new content under the cursor's id": resumed(ev(6, 7), other(7), other(7)),
		"shared ids":                        resumed(ev(7)+other(7), ev(7)+other(7)+"id: 7\n"+data("c"), "id: 7\n"+data("c")),

		"restarted":                  restarted(ev(1, 2), other(1)),
		"differs on the way":         restarted(ev(1, 2, 3), ev(1)+other(2)+ev(3, 4)),
		"differs far back":           restarted(span(1, 900), span(1, 9)+other(10)+span(11, 901)),
		"differs in an id-less one":  restarted(ev(1)+data("a")+ev(2), ev(1)+data("b")+ev(2, 3)),
		"differs late in a long run": restarted(ev(1)+tokens, strings.Replace(tokens, "900", "x", 1)+data("new")),
		"replays for ever":           restarted(ev(1, 2), strings.Repeat(ev(1, 2), 2000)),
		"restarted with AllowGaps":   gaps,
	})
}

func TestStateIsNoGreeting(t *testing.T) {
	const idle, busy = "event: state\ndata: idle\n\n", "event: state\ndata: busy\n\n"
	first := idle + ev(1, 2) + busy
	after := func(fresh string, conns ...conn) scenario {
		return scenario{conns: append([]conn{drop(first)}, conns...), want: first + fresh}
	}
	run(t, map[string]scenario{
		"then a close":               after(idle, clean(idle)),
		"then a new event":           after(idle+ev(3), drop(idle+ev(3))),
		"then a drop and a 204":      after(idle, drop(idle)),
		"then a drop, and again":     after(idle+ev(3), drop(idle), drop(idle+ev(3))),
		"unchanged":                  after("", drop(busy)),
		"a replay from the start":    after(ev(3), drop(first+ev(3))),
		"that is cut in its opening": after(ev(3), drop(idle), drop(first+ev(3))),
	})
}

func TestStateOnAQuietConnectionIsDeliveredSoon(t *testing.T) {
	const idle, busy = "event: state\ndata: idle\n\n", "event: state\ndata: busy\n\n"
	for idleTimeout, want := range map[time.Duration]time.Duration{0: time.Second, time.Minute: 20 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			client, times := virtual(transport.Policy{IdleTimeout: idleTimeout}, func(n int, r *http.Request) (*http.Response, error) {
				if n == 0 {
					return dropping(r, idle+ev(1)+busy), nil
				}
				return streamOf(r, func(ctx context.Context, w io.Writer) error {
					io.WriteString(w, idle)
					return heartbeats(ctx, w, 20*time.Second, ":\n")
				}), nil
			})
			body := open(t, client, request(t, "GET", nowhere, ""))
			defer body.Close()
			text := idle + ev(1) + busy + idle
			assert.Equal(t, text, readN(t, body, len(text)))
			assert.Equal(t, want, time.Since((*times)[1]))
			assert.Equal(t, ":\n", readN(t, body, 2))
		})
	}
}

func TestWithGapsAllowedIDLessEventsRepeatOnlyInAReplay(t *testing.T) {
	rules := transport.Rules{AllowGaps: true, Close: transport.CloseReconnect}
	run(t, map[string]scenario{
		"as a browser": {rules: rules, conns: []conn{clean(ev(1)), clean(data("x")), clean(data("x"))}, want: ev(1) + data("x", "x")},
		"a replay":     {rules: rules, conns: []conn{clean(ev(1) + data("x")), clean(ev(1) + data("x", "y"))}, want: ev(1) + data("x", "y")},
	})
}
