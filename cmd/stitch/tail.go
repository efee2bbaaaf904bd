package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/spf13/pflag"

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
	)
	request.add(flags)
	flags.Func("format", "print in this `format`: raw, json (one line an event) or data (default raw)",
		setChoice(&out.format, map[string]format{"raw": formatRaw, "json": formatJSON, "data": formatData}))
	flags.StringVar(&out.checkpoint.file, "checkpoint", "", "start from the cursor in this `file`, and keep it up to date")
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
	if err := out.checkpoint.start(req, policy); err != nil {
		return err
	}
	out.lastID = req.Header.Get("Last-Event-ID")

	base := http.DefaultTransport
	if !silent {
		defer out.progress.show(c)()
		policy.OnAttempt, base = out.progress.attempt, out.progress.watch(base)
	}
	if request.location {
		policy.CheckRedirect = request.checkRedirect
	}
	resp, err := open(transport.Wrap(request.client(base), *policy), req, c)
	if errors.Is(err, errNoContent) {
		return nil
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := out.checkpoint.verify(resp); err != nil {
		return err
	}

	err = out.copy(resp.Body, policy.MaxEventSize)
	if partial, ok := errors.AsType[*transport.Error](err); ok && partial.Response != nil {
		return fmt.Errorf("%w%s", err, quoteBody(partial.Response, c))
	}
	return err
}

// A printer writes out a stream, and only then moves the checkpoint past it.
type printer struct {
	console    *console
	format     format
	checkpoint checkpoint
	progress   progress

	pending []byte
	lastID  string
}

func (p *printer) copy(body io.Reader, limit int) error {
	var splitter sse.Splitter
	for buf := make([]byte, 32<<10); ; {
		n, readErr := body.Read(buf)
		err := splitter.Feed(buf[:n], p.take)
		if err == nil && errors.Is(readErr, io.EOF) && splitter.Pending() > 0 {
			rest := splitter.Rest()
			err = p.take(&rest)
		}
		if err == nil {
			err = p.flush()
		}
		switch {
		case err != nil, errors.Is(readErr, io.EOF):
			return err
		case readErr != nil:
			return readErr
		case splitter.Pending() > limit:
			// The transport holds nothing back of a stream that it cannot resume, so it sets no limit.
			return &transport.Error{
				Events: p.progress.events.Load(),
				Err:    fmt.Errorf("%w: over %d bytes (see --max-event-size)", transport.ErrEventTooLarge, limit),
			}
		}
	}
}

func (p *printer) take(b *sse.Block) (err error) {
	if b.ID != nil {
		p.lastID = string(b.ID)
	}
	if b.IsEvent() {
		p.progress.events.Add(1)
	}
	p.checkpoint.note(b)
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
	return p.checkpoint.save()
}
