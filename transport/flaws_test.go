package transport_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/transport"
)

// A flaw makes the transport misbehave as a bug in it would, from outside. The zero value is none.
type flaw struct {
	policy   func(*transport.Policy)
	sends    func(r *http.Request, isFirst bool)
	receives func(*http.Response)
	// gives changes all that the caller reads, and how that ends. resumed says that there was a reconnect.
	gives func(text string, err error, resumed bool) (string, error)
}

func (f flaw) plant(server http.RoundTripper, policy transport.Policy) http.RoundTripper {
	if f.policy != nil {
		f.policy(&policy)
	}
	requests := 0
	stitch := transport.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if requests++; f.sends != nil {
			r = r.Clone(r.Context())
			f.sends(r, requests == 1)
		}
		resp, err := server.RoundTrip(r)
		if err == nil && f.receives != nil {
			f.receives(resp)
		}
		return resp, err
	}), policy)
	if f.gives == nil {
		return stitch
	}
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp, _ := stitch.RoundTrip(r) // the simulation's first request never fails
		defer resp.Body.Close()
		var got bytes.Buffer
		_, err := got.ReadFrom(resp.Body)
		text, err := f.gives(got.String(), err, requests > 1)
		if err == nil {
			err = io.EOF
		}
		resp.Body = io.NopCloser(io.MultiReader(strings.NewReader(text), iotest.ErrReader(err)))
		return resp, nil
	})
}

// afterAResume edits the second event of a stream that has been resumed.
func afterAResume(edit func(event string) string) flaw {
	return flaw{gives: func(text string, err error, resumed bool) (string, error) {
		if events := strings.SplitAfter(text, "\n\n"); resumed && len(events) > 3 {
			events[1] = edit(events[1])
			text = strings.Join(events, "")
		}
		return text, err
	}}
}

// whenPartial edits a stream that has ended in an *Error.
func whenPartial(edit func(text string, e *transport.Error) (string, error)) flaw {
	return flaw{gives: func(text string, err error, _ bool) (string, error) {
		if e, ok := errors.AsType[*transport.Error](err); ok {
			return edit(text, e)
		}
		return text, err
	}}
}

// TestTheSimulationCatchesPlantedFlaws shows that each of its checks would notice.
func TestTheSimulationCatchesPlantedFlaws(t *testing.T) {
	for name, tc := range map[string]struct {
		flaw flaw
		want string
	}{
		"an event is repeated": {afterAResume(func(e string) string { return e + e }), "is wrong"},
		"an event is lost":     {afterAResume(func(string) string { return "" }), "is wrong"},
		"a second BOM passes":  {afterAResume(func(e string) string { return bom + e }), "is wrong"},
		"the half event is kept": {
			whenPartial(func(text string, e *transport.Error) (string, error) { return text + "data: ha", e }), "half an event",
		},
		"an error is swallowed": {whenPartial(func(text string, _ *transport.Error) (string, error) { return text, nil }), "a silent end"},
		"io.EOF shows in an error": {
			whenPartial(func(text string, e *transport.Error) (string, error) { return text, errors.Join(e, io.EOF) }), "not a typed one",
		},
		"the cursor runs ahead": {
			whenPartial(func(text string, e *transport.Error) (string, error) { e.Cursor += "0"; return text, e }), "the error says cursor",
		},
		"an early close is the end": {
			flaw{policy: func(p *transport.Policy) { p.Rules = endAtClose }}, "a silent end",
		},
		"no replay is recognised": {
			flaw{policy: func(p *transport.Policy) { p.Rules.AllowGaps = true }}, "is wrong",
		},
		"the budget is too small": {flaw{policy: func(p *transport.Policy) { p.MaxAttempts = 1 }}, "it gave up"},
		"the budget has no end":   {flaw{policy: func(p *transport.Policy) { p.MaxAttempts += 9 }}, "more attempts than the budget"},
		"OnEnd is called twice": {flaw{policy: func(p *transport.Policy) {
			once := p.OnEnd
			p.OnEnd = func(ctx context.Context, s transport.Summary) { once(ctx, s); once(ctx, s) }
		}}, "OnEnd got"},
		"the POST is sent again": {flaw{sends: func(r *http.Request, isFirst bool) {
			if !isFirst {
				r.Method = "POST"
			}
		}}, "the POST was sent again"},
		"a redirect's body is leaked": {flaw{receives: func(resp *http.Response) {
			if resp.StatusCode/100 == 3 {
				resp.Body = io.NopCloser(resp.Body)
			}
		}}, "left open"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				for seed := range uint64(1000) {
					if _, problem := simulate(seed, tc.flaw); problem != nil && strings.Contains(problem.Error(), tc.want) {
						return
					}
				}
				assert.Fail(t, "no run was found wanting")
			})
		})
	}
}
