package main

import (
	"context"
	"time"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/server"
)

const proxyHelp = `Usage: stitch proxy --to URL [flags]

Serves a reverse proxy whose event streams resume. Point a program's base URL
at it. A stream that stays partial breaks the program's connection, so that it
never looks complete. Other requests pass through.

Example:
  stitch proxy --to https://api.openai.com
  OPENAI_BASE_URL=http://127.0.0.1:8484/v1 python app.py
`

// briefDrain is the default without --admin, where someone is waiting at a terminal.
const briefDrain = 2 * time.Second

func proxy(ctx context.Context, args []string, c *console) error {
	flags := pflag.NewFlagSet("proxy", pflag.ContinueOnError)
	policy := newPolicy()
	s := newServerFlags(flags, "127.0.0.1:8484", c)
	flags.Func("drain", "the `time` that open responses get to finish at a stop (default 2s, or 1m with --admin)", setDuration(&s.Drain))
	addPaceFlags(flags, policy)
	addRuleFlags(flags, policy)
	flags.BoolVar(&policy.HoldUntilContent, "hold-until-content", false, "turn a known API's failure before its first word into an error response, which SDKs retry")
	flags.BoolVar(&policy.Relayed, "relayed", false, "the upstream is a relay: fetch a POST's answer if its connection fails before the headers")
	flags.BoolVar(&policy.StopOnCancel, "stop-on-cancel", false, "stop a relay's run when its client leaves before the end")
	if err := s.parse(flags, args, proxyHelp); err != nil {
		return err
	}
	if s.Admin == "" && !flags.Changed("drain") {
		s.Drain = briefDrain
	}
	return server.Proxy(ctx, s.Config, *policy)
}
