package main

import (
	"context"
	"errors"
	"net/http"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

var errNoCursor = errors.New("it dropped with no cursor, and asking again could run it again (--allow-gaps allows that)")

// oneRun is the relay's way to its upstream. A client's transport may send a GET
// again to see whether there is more, but to a relay's upstream that can be a
// second run and a second bill. So this one asks again only after a drop, from a
// cursor, or as flags say.
type oneRun struct {
	gets   http.RoundTripper
	others http.RoundTripper
}

// newOneRun takes the policy that the flags made, with its hooks set.
func newOneRun(policy transport.Policy) *oneRun {
	builtIn := len(protocol.All()) // those after them are from --protocol
	forGETs := policy
	forGETs.Protocols = nil
	for i, claims := range policy.Protocols {
		if i < builtIn {
			claims = withoutRepeats(claims)
		}
		forGETs.Protocols = append(forGETs.Protocols, claims)
	}
	rules := policy.Rules
	flagsAllowIt := rules.AllowGaps || rules.RetryConnect || rules.Close == transport.CloseReconnect || len(policy.Protocols) > builtIn
	forGETs.OnAttempt = func(ctx context.Context, a transport.Attempt) {
		if a.Cursor == "" && !flagsAllowIt {
			ctx.Value(giveUpKey{}).(context.CancelCauseFunc)(errNoCursor)
			return
		}
		policy.OnAttempt(ctx, a)
	}

	base := sendOnce(upstreamTransport())
	return &oneRun{
		gets:   transport.New(settleTails(base, &forGETs), forGETs),
		others: transport.New(settleTails(base, nil), policy),
	}
}

type giveUpKey struct{}

func (o *oneRun) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		return o.others.RoundTrip(r)
	}
	ctx, giveUp := context.WithCancelCause(r.Context()) // the relay cancels the parent when the handler returns
	return o.gets.RoundTrip(r.WithContext(context.WithValue(ctx, giveUpKey{}, giveUp)))
}

// withoutRepeats keeps a protocol's rules from sending a GET again after a close.
// Rules with a Resume ask for the rest of a run instead, and know whether a close can be a drop.
func withoutRepeats(claims transport.Protocol) transport.Protocol {
	return func(r *http.Request) *transport.Rules {
		shared := claims(r)
		if shared == nil {
			return nil
		}
		rules := *shared
		rules.RetryConnect = false
		if rules.Resume == nil {
			rules.Close = transport.CloseEnd
		}
		return &rules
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
