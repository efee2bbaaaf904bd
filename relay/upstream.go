package relay

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/pool"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

var errNoCursor = &failure.Error{
	What:   errors.New("it dropped with no cursor, and asking again could run it again"),
	Remedy: failure.AllowGaps,
}

// Upstream returns the transport for a handler that forwards its request to another
// server, such as an [net/http/httputil.ReverseProxy] behind a relay. It sends requests
// through base, which may be nil, under the policy that edit makes, which may be nil too.
//
// It resumes the upstream's stream as package transport does, but never asks in a way
// that could run the work twice: a GET is sent again only after a drop and from a
// cursor, unless the rules allow gaps or Policy.Rules asks for it. So the policy that
// edit is given has CloseEnd. It also tells the relay what a handler cannot:
//
//   - After a stop, the request stays open for [Options.StopGrace].
//   - In a body that only its connection's close ends, half a line is a break.
//   - [Result.Err] says why the upstream's stream broke.
func Upstream(base *http.Transport, edit func(*transport.Policy)) http.RoundTripper {
	policy := transport.Policy{Rules: transport.Rules{Close: transport.CloseEnd}}
	if edit != nil {
		edit(&policy)
	}
	policy.OnEnd = reportingToRun(policy.OnEnd)
	forGETs := withoutRepeats(policy)
	once := sendOnce(base)
	return newStopping(&upstream{
		forGETs: &forGETs,
		gets:    transport.New(watchBodies(once, &forGETs), forGETs),
		others:  transport.New(watchBodies(once, nil), policy),
	}, once)
}

type upstream struct {
	forGETs      *transport.Policy
	gets, others http.RoundTripper
}

func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	if r.Method != http.MethodGet {
		return u.others.RoundTrip(r.WithContext(ctx))
	}
	if !mayStartAfresh(&u.forGETs.Rules) && !mayStartAfresh(u.forGETs.RulesFor(r)) {
		ctx = needingCursor(ctx)
	}
	return u.gets.RoundTrip(r.WithContext(ctx))
}

func mayStartAfresh(rules *transport.Rules) bool {
	return rules.AllowGaps || rules.RetryConnect || rules.Close == transport.CloseReconnect
}

// needingCursor returns a context under which a stream gives up, where it would ask again with no cursor.
func needingCursor(parent context.Context) context.Context {
	ctx, giveUp := context.WithCancelCause(parent) // the parent ends when the handler returns
	return transport.WithPolicy(ctx, func(p *transport.Policy) {
		onAttempt := p.OnAttempt
		p.OnAttempt = func(ctx context.Context, a transport.Attempt) {
			if a.Cursor == "" {
				giveUp(errNoCursor)
			} else if onAttempt != nil {
				onAttempt(ctx, a)
			}
		}
	})
}

// withoutRepeats keeps the protocols' rules from sending a GET again after a close. Rules
// with a Resume ask for the rest of a run instead, and know whether a close can be a drop.
func withoutRepeats(policy transport.Policy) transport.Policy {
	given := policy.Protocols
	policy.Protocols = nil
	for _, claims := range given {
		if claims == nil {
			continue
		}
		policy.Protocols = append(policy.Protocols, func(r *http.Request) *transport.Rules {
			shared := claims(r)
			if shared == nil || shared.AllowGaps {
				return shared
			}
			rules := *shared
			rules.RetryConnect = false
			if rules.Resume == nil {
				rules.Close = transport.CloseEnd
			}
			return &rules
		})
	}
	return policy
}

func reportingToRun(next func(context.Context, transport.Summary)) func(context.Context, transport.Summary) {
	return func(ctx context.Context, s transport.Summary) {
		if run := runOf(ctx); run != nil {
			run.upstream.Store(&s)
		}
		if next != nil {
			next(ctx, s)
		}
	}
}

// sendOnce gives a new connection to each request with no body that may be for a
// stream. When a reused one dies before the answer, net/http repeats such a request.
func sendOnce(pooled *http.Transport) http.RoundTripper {
	if pooled == nil {
		pooled = &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: 90 * time.Second}
	}
	return pool.New(pooled, func(r *http.Request) bool {
		run := runOf(r.Context())
		return r.Body == nil && (sse.MayAccept(r.Header) || (run != nil && run.job.forStream))
	})
}
