package main

import (
	"bytes"
	"context"
	"net/http"
	"os"

	"github.com/stitch/stitch/cmd/stitch/internal/pipe"
	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/internal/sse"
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
	return feed.FollowBatches(req, o, p.print)
}

type printer struct {
	console *console
	format  format // nil for raw
	status  *progress
	pipe    *pipe.Writer // set if the checkpoint follows a pipe's reader

	text   []byte
	events []pipe.Event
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

func (p *printer) print(b feed.Batch) error {
	p.status.events.Add(int64(len(b.Messages)))
	text := b.Raw
	p.events = p.events[:0]
	if p.format != nil {
		text = p.text[:0]
		for i := range b.Messages {
			text = p.format(text, &b.Messages[i])
			if p.pipe != nil {
				p.events = append(p.events, pipe.Event{End: int64(len(text)), Cursor: b.Messages[i].Cursor})
			}
		}
		p.text = text
	} else if p.pipe != nil {
		p.events = appendRawEvents(p.events, b.Raw, b.Messages)
	}

	switch {
	case len(text) == 0:
		return nil
	case p.pipe != nil:
		return outputError(p.pipe.Write(text, p.events))
	}
	return p.console.write(text)
}

// appendRawEvents finds where each message ends in raw. Where it cannot, as in an
// event that began in the batch before, they all count as ending with raw.
func appendRawEvents(events []pipe.Event, raw []byte, messages []transport.Message) []pipe.Event {
	if len(messages) == 0 {
		return events
	}
	isLine := func(b *sse.Block) bool { return b.Kind == sse.Text && len(bytes.TrimSpace(b.Raw)) > 0 }
	for _, isMessage := range []func(*sse.Block) bool{(*sse.Block).IsEvent, isLine} {
		var end int64
		events = events[:0]
		_ = new(sse.Splitter).Feed(raw, func(b *sse.Block) error { // it fails only if this does
			if end += int64(len(b.Raw)); isMessage(b) {
				events = append(events, pipe.Event{End: end})
			}
			return nil
		})
		if len(events) == len(messages) {
			for i := range events {
				events[i].Cursor = messages[i].Cursor
			}
			return events
		}
	}
	end := int64(len(raw))
	if !bytes.HasSuffix(raw, []byte("\n")) {
		end += int64(len("\r\n")) // a whole JSON object is an event, but a reader of lines waits for the line's end
	}
	return append(events[:0], pipe.Event{End: end, Cursor: messages[len(messages)-1].Cursor})
}
