package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/consume"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

const tailHelp = `Usage: stitch tail URL [flags]

Prints an event stream, and resumes it when its connection drops.

Examples:
  stitch tail https://example.com/events -H "Authorization: Bearer $TOKEN"
  stitch tail https://example.com/events --format json --checkpoint events.cursor
  stitch tail https://api.openai.com/v1/responses -H @headers.txt -d @request.json
  stitch tail https://ntfy.sh/mytopic/sse --protocol ntfy --format data
`

func tail(ctx context.Context, args []string, c *console) error {
	var (
		flags   = pflag.NewFlagSet("tail", pflag.ContinueOnError)
		request requestFlags
		policy  = newPolicy()
		out     = printer{console: c, format: formatRaw}
		silent  bool
		saveTo  string
	)
	request.add(flags)
	flags.Func("format", "print in this `format`: raw, json (one line an event) or data (default raw)",
		setChoice(&out.format, map[string]format{"raw": formatRaw, "json": formatJSON, "data": formatData}))
	flags.StringVar(&saveTo, "checkpoint", "", "start from the cursor in this `file`, and keep it up to date")
	flags.BoolVarP(&silent, "silent", "s", false, "show no status line and no attempts")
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
	if saveTo != "" {
		out.checkpoint, err = openCheckpoint(saveTo, req, policy)
		if err != nil {
			return err
		}
	}
	out.lastID = req.Header.Get("Last-Event-ID")

	if !silent {
		defer out.progress.show(c)()
		policy.OnAttempt = out.progress.attempt
		policy.OnConnect = out.progress.connected
	}
	if request.location {
		policy.CheckRedirect = request.checkRedirect
	}
	resp, err := consume.Open(transport.Wrap(request.client(http.DefaultTransport), *policy), req, c.secrets)
	switch refused, isRefused := errors.AsType[*transport.Error](err); {
	case errors.Is(err, consume.ErrNoContent):
		return nil
	case isRefused && errors.Is(err, transport.ErrNotResumable):
		return usagef("the saved cursor cannot be used: %s", explain(refused.Err, flags))
	case isRefused:
		return errors.New(explain(refused.Err, flags))
	case err != nil:
		return err
	}
	defer resp.Body.Close()
	if out.checkpoint != nil {
		out.checkpoint.follow(resp)
	}

	err = out.copy(resp.Body, policy.MaxEventSize)
	partial, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return err
	}
	message := fmt.Sprintf("partial stream after %s: %s", consume.Count(partial.Events, "event"), explain(partial.Err, flags))
	if partial.Response != nil {
		message += consume.Quote(partial.Response, c.secrets)
	}
	return partialError(message)
}

// A printer writes out a stream, and only then moves the checkpoint past it.
type printer struct {
	console    *console
	format     format
	checkpoint *checkpoint // nil without --checkpoint
	progress   progress

	pending []byte
	lastID  string
}

func (p *printer) copy(body io.Reader, limit int) error {
	reader := sse.Reader{Limit: limit, Block: p.add, Pause: p.flush}
	err := reader.Read(body)
	switch {
	case errors.Is(err, sse.ErrBlockTooLarge):
		// The transport holds nothing back of a stream that it cannot resume, so it sets no limit.
		what := fmt.Errorf("%w: over %d bytes", transport.ErrEventTooLarge, limit)
		return &transport.Error{Events: p.progress.events.Load(), Err: &failure.Error{What: what, Remedy: failure.MaxEventSize}}
	case !errors.Is(err, io.EOF):
		return err
	case reader.Splitter.Pending() == 0:
		return nil
	}
	rest := reader.Splitter.Rest()
	if err := p.add(&rest); err != nil {
		return err
	}
	return p.flush()
}

func (p *printer) add(b *sse.Block) (err error) {
	if b.ID != nil {
		p.lastID = string(b.ID)
	}
	if b.IsEvent() {
		p.progress.events.Add(1)
	}
	p.pending, err = p.format(p.pending, b, p.lastID)
	return err
}

func (p *printer) flush() error {
	if len(p.pending) > 0 {
		if err := p.console.write(p.pending); err != nil {
			return err
		}
		p.pending = p.pending[:0]
	}
	if p.checkpoint == nil {
		return nil
	}
	return p.checkpoint.save()
}
