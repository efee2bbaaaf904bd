package server

import (
	"context"
	"net/http"
	"net/url"
	"slices"

	"github.com/stitch/stitch/cmd/stitch/internal/auth"
	"github.com/stitch/stitch/cmd/stitch/internal/webhook"
	"github.com/stitch/stitch/internal/pool"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

// RelayConfig is what a relay needs besides its [Config].
type RelayConfig struct {
	// Options are the relay's. The server adds its log, its hooks and what follows below.
	Options relay.Options
	// Policy is for the streams of the upstream.
	Policy transport.Policy

	// Paths are relayed, with those of Answers and of the AI SDK. Nil means all.
	Paths Prefixes
	// Answers are the paths at which answers that are no event streams are stored too.
	Answers Prefixes
	// TerminalPaths are where Policy.Rules.Terminal holds. Nil means everywhere.
	TerminalPaths Prefixes
	// PreserveHost gives the upstream the client's Host header.
	PreserveHost bool

	// AuthURL, if set, is asked who sent each request, and answers in UserHeader.
	AuthURL    *url.URL
	UserHeader string
	// OnEnd, if set, is sent a notice of each run's end.
	OnEnd *url.URL
}

// Relay serves a relay in front of the upstream, until ctx ends or SIGTERM comes.
func Relay(ctx context.Context, c Config, rc RelayConfig) error {
	s := newServer(c)
	var hook *webhook.Hook
	if rc.OnEnd != nil {
		hook = webhook.New(rc.OnEnd, upstreamTransport())
		defer hook.Close()
	}
	ends := newRunEnds(s.metrics, s.Log, hook, rc.AuthURL != nil)

	options := rc.Options
	options.Logger, options.LogRuns = s.EndLog, true
	options.OnEnd, options.OnLost = ends.ended, ends.lost
	options.Answers = rc.Answers.cover
	options.Protocols = rc.protocols()
	withLogin := func(next http.Handler) http.Handler { return next }
	if rc.AuthURL != nil {
		login := newLogin(auth.New(rc.AuthURL, rc.UserHeader, upstreamTransport()), s.metrics)
		options.Authenticate, options.LogOwner = login.authenticate, true
		withLogin = login.around
	}

	forward := forwarder{server: s, forApplication: true, preserveHost: rc.PreserveHost, logHeaders: options.LogHeaders, logID: relay.LogID}
	rl := relay.New(rc.upstream(forward), options)
	var handler http.Handler = rl
	if rc.Paths != nil {
		// Its other routes need no store, so an outage must not take the instance out of the balancer.
		s.health.worksWithoutStore = true
		handler = rc.relayedPaths().choose(handler, s.open.inPassing(fullDuplex(forward.handler(pool.New(upstreamTransport(), nil)))))
	}
	if s.Admin != "" {
		s.runs = rl.Runs
		s.metrics.registry.MustRegister(newRelayCollector(rl, &s.health))
		watching, stop := context.WithCancel(context.WithoutCancel(ctx))
		defer stop()
		go s.health.watchStore(watching, rl.Ping, s.Log)
	}
	return s.serve(ctx, withLogin(handler), func(deadline context.Context) error { return ends.drain(deadline, rl) })
}

func (c *RelayConfig) relayedPaths() Prefixes {
	paths := slices.Concat(c.Paths, c.Answers)
	if chat := c.Options.AISDK.Path; chat != "" {
		paths = append(paths, asDirectory(chat))
	}
	return paths
}

// protocols returns the relay's: the policy's own, the built-in ones, and then its
// Terminal rule. As Options.Terminal, that rule would come before the built-in ones.
func (c *RelayConfig) protocols() []transport.Protocol {
	terminal := &transport.Rules{Terminal: c.Policy.Rules.Terminal}
	return append(slices.Clip(c.Policy.Protocols), func(r *http.Request) *transport.Rules {
		if terminal.Terminal == nil || (c.TerminalPaths != nil && !c.TerminalPaths.cover(r)) {
			return nil
		}
		return terminal
	})
}

// upstream returns the relay's handler.
func (c *RelayConfig) upstream(forward forwarder) http.Handler {
	forward.hasBodies = true
	policy := c.Policy
	policy.OnAttempt = forward.attempt
	policy.OnConnect = forward.connected
	under := func(policy transport.Policy) http.Handler {
		return forward.handler(relay.Upstream(upstreamTransport(), func(p *transport.Policy) { *p = policy }))
	}
	if c.TerminalPaths == nil {
		return under(policy)
	}
	elsewhere := policy
	elsewhere.Rules.Terminal = nil
	return c.TerminalPaths.choose(under(policy), under(elsewhere))
}
