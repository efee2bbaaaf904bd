package main

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/server"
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
	s := newServerFlags(flags, "127.0.0.1:8485", c)
	flags.Func("drain", "the `time` that running streams and their readers get to finish at a stop (default 1m)", setDuration(&s.Drain))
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

	streams, closeStore, err := f.store.open(ctx, c)
	if err != nil {
		return err
	}
	defer closeStore()
	f.Options.Store = streams
	f.Policy = *policy
	return server.Relay(ctx, s.Config, f.RelayConfig)
}
