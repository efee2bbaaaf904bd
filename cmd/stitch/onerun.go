package main

import (
	"fmt"
	"net/http"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

// oneRun is the relay's way to its upstream. A client's transport may send a GET
// again to see whether there is more, but to a relay's upstream that can be a
// second run and a second bill. So this one asks again only after a drop, from a
// cursor, or as flags say.
type oneRun struct {
	gets   http.RoundTripper
	others http.RoundTripper
}

// newOneRun takes the policy that the flags made. closeGiven says that --on-close was one of them.
func newOneRun(policy transport.Policy, closeGiven bool) *oneRun {
	if !closeGiven {
		policy.Rules.Close = transport.CloseEnd
	}
	builtIn := len(protocol.All()) // those after them are from --protocol
	forGETs := policy
	forGETs.Protocols = nil
	for i, claims := range policy.Protocols {
		if i < builtIn {
			claims = withoutRepeats(claims)
		}
		forGETs.Protocols = append(forGETs.Protocols, claims)
	}
	if !policy.Rules.AllowGaps {
		forGETs.Rules.Resume = afterDropFromCursor(policy.Rules)
	}
	base := watchTails(sendOnce(upstreamTransport()))
	return &oneRun{gets: transport.New(base, forGETs), others: transport.New(base, policy)}
}

func (o *oneRun) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet && r.Body == nil {
		return o.gets.RoundTrip(withLastEvent(r))
	}
	return o.others.RoundTrip(r)
}

// withoutRepeats keeps a protocol's rules from sending a GET again as it was.
func withoutRepeats(claims transport.Protocol) transport.Protocol {
	return func(r *http.Request) *transport.Rules {
		shared := claims(r)
		if shared == nil {
			return nil
		}
		rules := *shared
		// Rules with a Resume ask for the rest of a run, and know whether a close can be a drop.
		if rules.Resume == nil {
			rules.Close = transport.CloseEnd
		}
		rules.RetryConnect = false
		rules.Resume = afterDropFromCursor(rules)
		return &rules
	}
}

// afterDropFromCursor returns the Resume of rules, with two more conditions.
func afterDropFromCursor(rules transport.Rules) func(*http.Request, transport.State) error {
	return func(next *http.Request, s transport.State) error {
		last := lastEventOf(next).Event
		// A server that leaves off its last blank line would otherwise be asked again at each end.
		closed := last.Data != nil && rules.Close == transport.CloseEnd && (rules.Terminal == nil || rules.Terminal(last))
		switch {
		case closed:
			return transport.ErrNotResumable
		case s.Cursor == "":
			return fmt.Errorf("%w: with no cursor, asking again could run it again", transport.ErrNotResumable)
		case rules.Resume != nil:
			return rules.Resume(next, s)
		}
		return nil
	}
}

// sendOnce gives a new connection to each request with no body that may be for a
// stream. When a reused one dies before the answer, net/http repeats such a request.
func sendOnce(pooled *http.Transport) http.RoundTripper {
	fresh := pooled.Clone()
	fresh.DisableKeepAlives = true
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if r.Body == nil && acceptsStream(r) {
			return fresh.RoundTrip(r)
		}
		return pooled.RoundTrip(r)
	})
}
