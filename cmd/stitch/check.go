package main

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/check"
)

const checkHelp = `Usage: stitch check URL [flags]

Reads some events, cuts the connection, resumes from an earlier cursor and
compares. A feed, of events or of JSON lines, must send at least two events
while it is being checked. It makes at most six requests besides redirects, and
sends a request other than GET once, unless --resend is given. It exits with 1
if it could not tell.

Examples:
  stitch check https://example.com/events -H "Authorization: Bearer $TOKEN"
  stitch check https://example.com/events --watch 40s --json
  stitch check https://example.com/jobs/7 --cursor-json seq --cursor-param after
`

func checkEndpoint(ctx context.Context, args []string, c *console) error {
	var (
		flags   = pflag.NewFlagSet("check", pflag.ContinueOnError)
		request requestFlags
		policy  = newPolicy()
		options = check.Options{Watch: 3 * time.Second, Timeout: 30 * time.Second}
		asJSON  bool
	)
	request.add(flags)
	flags.Func("watch", "the `time` to watch for heartbeats and an end (default 3s)", setDuration(&options.Watch))
	flags.Func("timeout", "the `time` that the whole check may take (default 30s, or four times --watch)", setDuration(&options.Timeout))
	flags.BoolVar(&asJSON, "json", false, "print the report as JSON")
	given := addRuleFlags(flags, policy)
	addResendFlag(flags, policy)
	if err := parse(flags, args, checkHelp, c); err != nil {
		return err
	}
	if !flags.Changed("timeout") {
		options.Timeout = max(options.Timeout, 4*options.Watch)
	}
	req, err := request.request(ctx, flags.Args(), c)
	if err != nil {
		return err
	}

	options.Client = request.client()
	options.Policy = *policy
	options.Given = *given
	options.Secrets = c.secrets
	options.Explain = func(err error) string { return explain(err, flags) }
	report := check.Run(req, options)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	text := []byte(report.String())
	if asJSON {
		text, _ = json.MarshalIndent(report, "", "  ") // it has only strings and numbers
	}
	if err := c.write(append(text, '\n')); err != nil {
		return err
	}
	if report.Verdict == check.Unknown {
		return errors.New("could not tell: " + report.Reason)
	}
	return nil
}
