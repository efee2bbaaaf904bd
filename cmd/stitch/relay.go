package main

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

const relayHelp = `Usage: stitch relay --to URL [flags]

Serves a reverse proxy that runs each upstream stream once and stores it, so
that clients can resume what the upstream cannot, such as a chat completion.
A stream belongs to the credential that started it. On SIGTERM or Ctrl-C it
lets running streams and their readers finish.

Examples:
  stitch relay --to https://api.openai.com
  stitch relay --to http://127.0.0.1:8000 --redis redis://127.0.0.1:6379 --admin 9485
  stitch relay --to http://127.0.0.1:3000 --ai-sdk /api/chat --owner-cookie session
`

// relayFlags are those that only stitch relay has.
type relayFlags struct {
	options relay.Options
	redis   redisFlags
	owner   ownerFlags
	memory  int64
}

func (f *relayFlags) add(flags *pflag.FlagSet) {
	o := &f.options
	f.redis.add(flags)
	flags.Func("memory", "without --redis, store at most this many `bytes` (default 256M)", setSize(&f.memory))
	f.owner.add(flags)
	flags.StringSliceVar(&o.AllowOrigins, "allow-origin", nil, "let pages from these `origins` read, resume and stop streams")
	flags.StringVar(&o.AISDK.Path, "ai-sdk", "", "serve resume and stop routes for the AI SDK's chats at this `path`, such as /api/chat")
	flags.Func("keep", "the `time` that a finished stream can be read (default 10m)", setDuration(&o.Keep))
	flags.Func("abandon", "the `time` that a stream runs on with no reader (default 2m)", setDuration(&o.Abandon))
	flags.Func("stop-grace", "the `time` that a stopped stream's upstream may still write (default 0)", setOptionalDuration(&o.StopGrace))
	flags.Func("max-stream-size", "the largest stream, in `bytes` (default 64M)", setSize(&o.MaxStreamSize))
	flags.Func("max-request-size", "the largest request body, in `bytes` (default 32M)", setSize(&o.MaxRequestSize))
	flags.Func("max-request-memory", "the `bytes` of all request bodies held at once (default 128M, or four of the largest)", setSize(&o.MaxRequestMemory))
	flags.IntVar(&o.MaxPerOwner, "max-per-owner", 1000, "allow each credential `n` running streams")
}

// settle checks the parsed flags, and completes the options but for their store and hooks.
func (f *relayFlags) settle(flags *pflag.FlagSet) error {
	o := &f.options
	if o.MaxPerOwner < 1 {
		return usagef("--max-per-owner must be at least 1")
	}
	for _, origin := range o.AllowOrigins {
		if !isOrigin(origin) {
			return usagef("--allow-origin wants exact origins such as https://app.example.com, with no path and no *")
		}
	}
	if flags.Changed("ai-sdk") {
		o.AISDK.Path = strings.TrimSpace(o.AISDK.Path)
		if !strings.HasPrefix(o.AISDK.Path, "/") || strings.ContainsAny(o.AISDK.Path, "?#") {
			return usagef("--ai-sdk wants the path that chats are posted to, such as /api/chat")
		}
		o.AISDK.Allow = f.owner.mayHaveNames
	}
	o.Owner = f.owner.of
	// Google's SDKs fail on any line that is not data.
	o.Bare = func(r *http.Request) bool { return r.Header.Get("X-Goog-Api-Client") != "" }
	// Google's APIs ask for a stream so, where others have "stream": true in the body.
	o.ExpectStream = func(r *http.Request) bool { return r.URL.Query().Get("alt") == "sse" }
	if err := f.owner.settle(flags); err != nil {
		return err
	}
	return f.redis.settle(flags)
}

// isOrigin reports whether a browser could send text as an Origin, letter case and a last slash aside.
func isOrigin(text string) bool {
	text = strings.TrimSuffix(strings.TrimSpace(text), "/")
	u, err := url.Parse(text)
	return err == nil && u.Host != "" && !strings.Contains(u.Host, "*") && strings.EqualFold(text, u.Scheme+"://"+u.Host)
}

func serveRelay(ctx context.Context, args []string, c *console) error {
	flags := pflag.NewFlagSet("relay", pflag.ContinueOnError)
	policy := newPolicy()
	policy.Rules.Close = transport.CloseEnd // see oneRun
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
	options.Logger = slog.New(withoutEnds{s.log.Handler()})
	options.Store = relay.NewMemoryStore(f.memory)
	if f.redis.url != "" {
		streams, err := f.redis.open(ctx)
		if err != nil {
			return err
		}
		defer streams.close()
		for _, warning := range streams.warnings {
			c.warn(warning)
		}
		options.Store = streams.Store
	}

	forward := &forwarder{server: s, mayStream: func(*http.Request) bool { return true }, logID: relay.LogID}
	ends := newRelayEnds(s, flags)
	policy.OnAttempt = forward.attempt
	policy.OnConnect = forward.connected
	policy.OnEnd = ends.upstreamEnded
	options.OnEnd = ends.runEnded
	upstream := forward.handler(newOneRun(*policy))
	if options.StopGrace > 0 {
		upstream = withStopGrace(upstream, options.StopGrace)
		// Only this lets a stopped stream end complete.
		options.Terminal = policy.Rules.Terminal
	}
	rl := relay.New(upstream, options)

	if s.admin != "" {
		s.metrics.registry.MustRegister(newRelayCollector(rl, &s.health))
		watching, stop := context.WithCancel(context.WithoutCancel(ctx))
		defer stop()
		go s.health.watchStore(watching, rl.Ping, s.log)
	}
	return s.serve(ctx, ends.watch(rl), rl.Shutdown)
}
