package protocol_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestACutAnswerIsWholeOrAnError(t *testing.T) {
	for _, s := range answers {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			on := newStage(t, ssetest.Script{})
			client := on.client()
			text := s.text()
			ends := s.offsets("✓")
			for _, cut := range []ssetest.Cut{ssetest.Reset, ssetest.End} {
				for at := s.offsets("▶")[0]; at <= len(text); at++ {
					p := performance{pieces: []string{text}, back: s.back, fault: ssetest.Fault{Cut: cut, At: at}, replay: true}
					got := on.call(t, client, s.request, s.header, p)
					require.True(t, strings.HasPrefix(text, got.body), "cut %d at %d: %q", cut, at, got.body)
					require.False(t, slices.ContainsFunc(got.requests[1:], func(r string) bool { return !strings.HasPrefix(r, "GET ") }))

					// A server may leave the last two line ends off its last event.
					whole := slices.ContainsFunc(ends, func(end int) bool { return end-2 <= len(got.body) && len(got.body) <= end })
					if got.err == nil {
						require.True(t, whole, "cut %d at %d passed for whole: %q", cut, at, got.body)
					} else if cut == ssetest.End { // a reset may overtake even the header
						_, partial := errors.AsType[*transport.Error](got.err)
						require.True(t, partial, "cut at %d: %v", at, got.err)
						require.NotContains(t, ends, at, "a close at a proper end: %v", got.err)
					}
				}
			}
		})
	}
}

func TestTheSummaryNamesEachProtocol(t *testing.T) {
	on := newStage(t, ssetest.Script{})
	var summary transport.Summary
	client := transport.Wrap(on.Client(), transport.Policy{
		Delay: -1,
		OnEnd: func(_ context.Context, s transport.Summary) { summary = s },
	})
	names := map[string]bool{}
	for _, s := range slices.Concat(answers, feeds) {
		got := on.call(t, client, s.request, s.header, performance{pieces: []string{s.text()}, back: s.back})
		require.NoError(t, got.err, s.name)
		assert.Equal(t, s.api, summary.Protocol, s.name)
		if s.api != "mercure" {
			assert.Len(t, got.requests, 1, s.name)
		}
		names[s.api] = true
	}
	for _, s := range recordAnswers {
		names[s.api] = true // their own test checks the name
	}
	assert.Len(t, names, len(protocol.All()), "each protocol needs a sample")
}

func TestRulesAllocateNothingForAnOrdinaryEvent(t *testing.T) {
	// Escapes are in the text of most answers, and must not be decoded to be skipped.
	const escaped = `"x":"a\n\"b\" \u00e9",`
	for _, s := range slices.Concat(answers, feeds) {
		req := newRequest(t, "http://api.invalid", s.request, s.header)
		beforeEnd, _, _ := strings.Cut(s.stream, "✓")
		blocks := strings.Split(unmarked.Replace(beforeEnd), "\n\n")
		for _, block := range blocks[:max(len(blocks)-2, 0)] {
			if strings.Contains(block, `Reason":"STOP`) || strings.Contains(block, `reason":"stop`) || strings.Contains(block, ".completed") {
				continue // a verdict is confirmed with encoding/json, whose pool may be empty
			}
			e := parseBlock(strings.Replace(block, `{"`, "{"+escaped+`"`, 1))
			for _, p := range protocol.All() {
				rules := p(req)
				if rules == nil || rules.Name != s.api {
					continue
				}
				assert.Zero(t, testing.AllocsPerRun(10, func() { applyRules(rules, e) }), "%s: %s", s.name, block)
			}
		}
	}
}

func parseBlock(block string) (e transport.Event) {
	fields := map[string]*[]byte{"id": &e.ID, "event": &e.Type, "data": &e.Data}
	for line := range strings.SplitSeq(block, "\n") {
		if name, value, _ := strings.Cut(line, ": "); fields[name] != nil {
			*fields[name] = []byte(value)
		}
	}
	return e
}

func applyRules(rules *transport.Rules, e transport.Event) {
	if rules.Cursor != nil {
		rules.Cursor(e)
	}
	for _, rule := range [...]func(transport.Event) bool{rules.Terminal, rules.MayEnd, rules.Heartbeat} {
		if rule != nil {
			rule(e)
		}
	}
}

type plainAnswer struct{ *http.Response }

func (a plainAnswer) RoundTrip(*http.Request) (*http.Response, error) { return a.Response, nil }

func TestAPlainResponseCostsNoAllocation(t *testing.T) {
	base := plainAnswer{&http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(nil)}}
	lines := []string{"GET /users/7", "POST /users {}"}
	for _, s := range slices.Concat(answers, recordAnswers, feeds) {
		lines = append(lines, s.request)
	}
	for _, line := range lines {
		req := newRequest(t, "http://api.invalid", line, http.Header{"Accept": {"*/*"}})
		for name, protocols := range map[string][]transport.Protocol{"no option": nil, "All": protocol.All()} {
			rt := transport.New(base, transport.Policy{Protocols: protocols})
			assert.Zero(t, testing.AllocsPerRun(10, func() { rt.RoundTrip(req) }), "%s, with %s", line, name)
		}
	}
}
