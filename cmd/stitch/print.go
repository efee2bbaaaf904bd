package main

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"sync"

	"github.com/stitch/stitch/cmd/stitch/internal/pipe"
	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/transport"
)

// printAll prints a feed. Its checkpoint moves only past what a crash cannot take back.
func printAll(req *http.Request, o feed.Options, format format, status *progress, c *console) error {
	p := printer{console: c, format: format, status: status}
	if out, ok := c.out.(*os.File); ok && o.Checkpoint != nil {
		var err error
		if o.Checkpoint, err = p.guard(req.Context(), out, o.Checkpoint); err != nil {
			return err
		}
	}
	err := feed.FollowBatches(req, o, p.print)
	if p.pipe != nil {
		err = cmp.Or(err, outputError(p.pipe.Flush()))
	}
	return err
}

type printer struct {
	console *console
	format  format // nil for raw
	status  *progress
	pipe    *pipe.Writer // set if the checkpoint follows a pipe's reader
	text    []byte

	widening sync.Once
}

// guard returns the checkpoint to use with this output.
func (p *printer) guard(ctx context.Context, out *os.File, file feed.Checkpoint) (_ feed.Checkpoint, err error) {
	if info, err := out.Stat(); err == nil && info.Mode().IsRegular() {
		return savedBy{file, func(ctx context.Context, cursor string) error {
			if err := out.Sync(); err != nil { // or a power cut could keep the cursor, and lose its events
				return err
			}
			return file.Save(ctx, cursor)
		}}, nil
	}
	if !pipe.Is(out) {
		return file, nil
	}
	p.pipe, err = pipe.New(ctx, out, func(cursor string) error { return file.Save(ctx, cursor) })
	if err != nil {
		return nil, usagef("--checkpoint could skip events here, as %v; use --exec, or print to a file", err)
	}
	return savedBy{file, func(_ context.Context, cursor string) error { return outputError(p.pipe.Settle(cursor)) }}, nil
}

// savedBy is a checkpoint with another Save.
type savedBy struct {
	feed.Checkpoint
	save func(ctx context.Context, cursor string) error
}

func (s savedBy) Save(ctx context.Context, cursor string) error { return s.save(ctx, cursor) }

func (p *printer) print(b *transport.Batch) error {
	p.status.events.Add(int64(len(b.Events)))
	if out, ok := p.console.out.(*os.File); ok && len(b.Raw) >= pipe.BacklogSize {
		p.widening.Do(func() { pipe.Widen(out) }) // only a backlog is worth that share of the user's quota
	}
	p.text = p.text[:0]
	if p.pipe != nil {
		p.text = append(p.text, p.pipe.Kept()...)
	}
	switch {
	case p.format != nil:
		p.text = p.format(p.text, b.Events)
	case p.pipe == nil:
		return p.console.write(b.Raw)
	default:
		for i := range b.Events {
			b.Events[i].End += len(p.text)
		}
		p.text = append(p.text, b.Raw...)
	}
	switch {
	case len(p.text) == 0:
		return nil
	case p.pipe != nil:
		return outputError(p.pipe.Write(p.text, b.Events))
	}
	return p.console.write(p.text)
}
