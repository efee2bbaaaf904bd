package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/spf13/pflag"
)

const checkHelp = `Usage: stitch check URL [flags]

Reads some events, cuts the connection, resumes from an earlier cursor and
compares. A feed must send at least two events while it is being checked.
It makes at most six requests besides redirects, and sends a request other
than GET once, unless --resend is given. It exits with 1 if it could not tell.

Examples:
  stitch check https://example.com/events -H "Authorization: Bearer $TOKEN"
  stitch check https://example.com/events --watch 40s --json
  stitch check https://example.com/jobs/7 --cursor-json seq --cursor-param after
`

func check(ctx context.Context, args []string, c *console) error {
	var (
		flags          = pflag.NewFlagSet("check", pflag.ContinueOnError)
		request        requestFlags
		policy         = newPolicy()
		watch, timeout = 3 * time.Second, 30 * time.Second
		asJSON         bool
	)
	request.add(flags)
	flags.Func("watch", "the `time` to watch for heartbeats and an end (default 3s)", setDuration(&watch))
	flags.Func("timeout", "the `time` that the whole check may take (default 30s, or four times --watch)", setDuration(&timeout))
	flags.BoolVar(&asJSON, "json", false, "print the report as JSON")
	given := addRuleFlags(flags, policy)
	addResendFlag(flags, policy)
	if err := parse(flags, args, checkHelp, c); err != nil {
		return err
	}
	if !flags.Changed("timeout") {
		timeout = max(timeout, 4*watch)
	}
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := request.request(bounded, flags.Args(), c)
	if err != nil {
		return err
	}

	client := request.client(http.DefaultTransport)
	result := report{Verdict: unknown}
	// The resume may need as long again, and a little more.
	if seen, err := observe(client, req, policy, watch, timeout*2/5, c); err != nil {
		result.Reason = err.Error()
	} else {
		result = describe(seen)
		result.Verdict, result.Reason = experiment(client, seen, policy, watch)
		result.advise(seen, given)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	result.Reason = c.scrub(asFlags.Replace(result.Reason))
	text := []byte(result.String())
	if asJSON {
		if text, err = json.MarshalIndent(result, "", "  "); err != nil {
			return err
		}
	}
	if err := c.write(append(text, '\n')); err != nil || result.Verdict != unknown {
		return err
	}
	return errors.New("could not tell: " + result.Reason)
}
