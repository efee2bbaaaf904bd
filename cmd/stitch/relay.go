package main

import (
	"context"
	"net/http"
	"slices"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/auth"
	"github.com/stitch/stitch/internal/pool"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

const relayHelp = `Usage: stitch relay --to URL [flags]

Serves a reverse proxy that runs each upstream stream once and stores it, so
that clients can resume what the upstream cannot, such as a chat completion.
A stream belongs to the credential that started it, or to the user whom
--auth-url names. On SIGTERM or Ctrl-C it lets running streams and their
readers finish.

Examples:
  stitch relay --to https://api.openai.com
  stitch relay --to http://127.0.0.1:8000 --redis redis://127.0.0.1:6379 --admin 9485
  stitch relay --to http://127.0.0.1:8000 --postgres postgres://app@127.0.0.1/app
  stitch relay --to http://127.0.0.1:8000 --paths /chat --auth-url http://127.0.0.1:8000/auth
  stitch relay --to http://127.0.0.1:3000 --ai-sdk /api/chat --owner-cookie session
`

func serveRelay(ctx context.Context, args []string, c *console) error {
	flags := pflag.NewFlagSet("relay", pflag.ContinueOnError)
	policy := newPolicy()
	policy.Rules.Close = transport.CloseEnd // as relay.Upstream has it
	s := newServer(flags, "127.0.0.1:8485", c)
	flags.Func("drain", "the `time` that running streams and their readers get to finish at a stop (default 1m)", setDuration(&s.drain))
	var f relayFlags
	f.add(flags)
	addPaceFlags(flags, policy)
	addRuleFlags(flags, policy)
	if err := s.parse(flags, args, relayHelp); err != nil {
		return err
	}
	if err := f.settle(flags); err != nil {
		return err
	}

	options := f.options
	streams, closeStore, err := f.store.open(ctx, c)
	if err != nil {
		return err
	}
	defer closeStore()
	options.Store = streams
	options.Logger = s.endLog
	options.OnEnd = newRunEnds(s, &f).ended
	options.Protocols = f.protocols(policy)
	removeUser := func(http.Header) {}
	if f.authURL != nil {
		service := auth.New(f.authURL, f.userHeader, upstreamTransport())
		options.Authenticate = countingAuth(s.metrics, service.Owner)
		removeUser = service.RemoveUser
	}

	forward := forwarder{server: s, forApplication: true, preserveHost: f.preserveHost, logHeaders: options.LogHeaders, logID: relay.LogID}
	rl := relay.New(f.upstream(forward, *policy), options)
	handler := withPath(rl)
	if f.paths != nil {
		// Its other routes need no store, so an outage must not take the instance out of the balancer.
		s.health.worksWithoutStore = true
		handler = f.paths.choose(handler, s.open.inPassing(fullDuplex(forward.handler(pool.New(upstreamTransport(), nil)))))
	}
	if s.admin != "" {
		s.runs = rl.Runs
		s.metrics.registry.MustRegister(newRelayCollector(rl, &s.health))
		watching, stop := context.WithCancel(context.WithoutCancel(ctx))
		defer stop()
		go s.health.watchStore(watching, rl.Ping, s.log)
	}
	return s.serve(ctx, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		removeUser(r.Header)
		handler.ServeHTTP(w, r)
	}), rl.Shutdown)
}

// protocols returns the relay's: the policy's own, and then what the --terminal- flags say.
func (f *relayFlags) protocols(policy *transport.Policy) []transport.Protocol {
	terminal := &transport.Rules{Terminal: policy.Rules.Terminal}
	return append(slices.Clip(policy.Protocols), func(r *http.Request) *transport.Rules {
		if terminal.Terminal == nil || (f.terminalPaths != nil && !f.terminalPaths.cover(r)) {
			return nil
		}
		return terminal
	})
}

// upstream returns the relay's handler.
func (f *relayFlags) upstream(forward forwarder, policy transport.Policy) http.Handler {
	forward.mayStream = func(*http.Request) bool { return true }
	policy.OnAttempt = forward.attempt
	policy.OnConnect = forward.connected
	under := func(policy transport.Policy) http.Handler {
		return forward.handler(relay.Upstream(upstreamTransport(), func(p *transport.Policy) { *p = policy }))
	}
	if f.terminalPaths == nil {
		return under(policy)
	}
	elsewhere := policy
	elsewhere.Rules.Terminal = nil
	return f.terminalPaths.choose(under(policy), under(elsewhere))
}
