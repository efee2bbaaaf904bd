package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/consume"
	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/transport"
)

const tailHelp = `Usage: stitch tail URL [flags]

Prints an event stream or a feed of JSON lines, and resumes it when its
connection drops.

Examples:
  stitch tail https://example.com/events -H "Authorization: Bearer $TOKEN"
  stitch tail https://example.com/events --feed --checkpoint events.cursor --exec ./handle
  stitch tail https://example.com/changes --cursor-json seq --cursor-param since --format json
  stitch tail https://api.openai.com/v1/responses -H @headers.txt -d @request.json
  stitch tail https://ntfy.sh/mytopic/sse --protocol ntfy --format data
`

// tailFlags are those that only tail has.
type tailFlags struct {
	format           format // nil for raw
	checkpoint, exec string
	feed, silent     bool
}

func (f *tailFlags) add(flags *pflag.FlagSet) {
	flags.Func("format", "print in this `format`: raw, json (one line an event) or data (default raw, or data with --exec)",
		setChoice(&f.format, formats))
	flags.BoolVar(&f.feed, "feed", false, "the stream never ends: reconnect after every close, and wait for a server that is down")
	flags.StringVar(&f.checkpoint, "checkpoint", "", "start from the cursor in this `file`, and keep it up to date")
	flags.StringVar(&f.exec, "exec", "", "run this shell `command` for each event, which is its standard input; $"+idVariable+" and $"+typeVariable+" have the rest")
	flags.BoolVarP(&f.silent, "silent", "s", false, "show no status line and no attempts")
}

// check refuses flags that would lose events or repeat work in silence.
func (f *tailFlags) check(flags *pflag.FlagSet, req *http.Request, policy *transport.Policy) error {
	switch {
	case flags.Changed("exec") && strings.TrimSpace(f.exec) == "":
		return usagef("--exec wants a command")
	case flags.Changed("checkpoint") && f.checkpoint == "":
		return usagef("--checkpoint wants a file's name")
	case f.exec != "" && flags.Changed("format") && f.format == nil:
		return usagef("--exec takes --format data or json, not raw")
	case f.checkpoint != "" && req.Method != http.MethodGet && !policy.Rules.Resend:
		return usagef("--checkpoint would send the %s again on the next run; tail the stream's GET URL, or allow it with --resend", req.Method)
	}
	return nil
}

func tail(ctx context.Context, args []string, c *console) error {
	var (
		flags   = pflag.NewFlagSet("tail", pflag.ContinueOnError)
		request requestFlags
		own     tailFlags
		policy  = newPolicy()
	)
	request.add(flags)
	own.add(flags)
	addPaceFlags(flags, policy)
	addRuleFlags(flags, policy)
	addResendFlag(flags, policy)
	if err := parse(flags, args, tailHelp, c); err != nil {
		return err
	}
	req, err := request.request(ctx, flags.Args(), c)
	if err != nil {
		return err
	}
	if err := own.check(flags, req, policy); err != nil {
		return err
	}
	if own.feed {
		makeEndless(policy)
	}
	if request.location {
		policy.CheckRedirect = request.checkRedirect
	}
	status := &progress{console: c, silent: own.silent, onOneLine: c.errIsTerminal && own.exec == ""}
	policy.OnAttempt, policy.OnConnect = status.attempt, status.connected
	defer status.show()()

	options := feed.Options{Client: request.client(), Policy: policy}
	if own.checkpoint != "" {
		options.Checkpoint = namedFile{feed.File(own.checkpoint)}
	}
	if own.exec != "" {
		err = execEach(req, options, own.exec, own.format, c)
	} else {
		err = printAll(req, options, own.format, status, c)
	}
	return tailError(err, status.began.Load(), flags, c)
}

// A namedFile is a checkpoint on the command line, where one that cannot be used is wrong usage.
type namedFile struct{ feed.Checkpoint }

func (f namedFile) Load(ctx context.Context) (string, error) {
	cursor, err := f.Checkpoint.Load(ctx)
	if err != nil {
		return "", usageError(err.Error())
	}
	return cursor, nil
}

// tailError puts the end of a feed into the command's words. began says that there was a stream.
func tailError(err error, began bool, flags *pflag.FlagSet, c *console) error {
	failed, ok := err.(*transport.Error) //nolint:errorlint // one that is joined to a failed save must show both
	switch {
	case !ok:
		return err
	case began:
		message := fmt.Sprintf("partial stream after %s: %s", consume.Count(failed.Events, "event"), explain(failed.Err, flags))
		if failed.Response != nil {
			message += consume.Quote(failed.Response, c.secrets)
		}
		return partialError(message)
	case errors.Is(err, transport.ErrNotResumable):
		return usagef("the saved cursor cannot be used: %s", explain(failed.Err, flags))
	case failed.Response != nil:
		return consume.Refusal(failed.Response, c.secrets)
	}
	return errors.New(explain(failed.Err, flags))
}
