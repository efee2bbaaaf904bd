package aisdk

import (
	"context"
	"encoding/hex"

	"github.com/stitch/stitch/internal/store"
)

// ChainID turns a run's id into its chain's, and back. A chain counts its events from the
// first run's start, so it needs an id of its own: a place in one is no place in the other.
func ChainID(stream string) string {
	id, _ := hex.DecodeString(stream) // every stream's id is hex
	for i := range id {
		id[i] ^= 0x5c
	}
	return hex.EncodeToString(id)
}

// A Chain shows a run, after the earlier runs of its message if it has any, as one
// [store.Stream]. Stops and notes go to that last run. A Chain is for one request.
type Chain struct {
	store.Stream
	backend store.Backend
	from    int64 // the reader has the events before this, so their runs may be gone

	linked  bool // the last run has its header, which names the others
	earlier []link
	before  int64 // the events of all earlier runs
}

type link struct {
	stream store.Stream // nil if the reader is past it
	events int64
}

// NewChain returns the chain that ends in last, for a reader who has its first from events.
func NewChain(backend store.Backend, last store.Stream, from int64) *Chain {
	return &Chain{Stream: last, backend: backend, from: from}
}

// Describe returns [store.ErrGone] unless all the events that the reader lacks are still kept.
func (c *Chain) Describe(ctx context.Context) (store.Info, error) {
	info, err := c.Stream.Describe(ctx)
	if err == nil && !c.linked && info.Header != nil {
		err = c.link(ctx, info)
	}
	info.Count += c.before
	return info, err
}

func (c *Chain) link(ctx context.Context, last store.Info) error {
	runs, ok := earlierRuns(last.Header)
	if !ok || last.ByByte {
		return store.ErrGone
	}
	c.earlier, c.before = make([]link, len(runs)), 0
	for i, run := range runs {
		c.earlier[i].events = run.After
		if c.before += run.After; c.before <= c.from {
			continue
		}
		stream, info, err := c.backend.Find(ctx, run.Stream)
		if err != nil {
			return err
		}
		// Once a run has expired, anyone may choose its id.
		if info.Owner != last.Owner || (run.mark != "" && info.Mark != run.mark) || info.Count < run.After {
			return store.ErrGone
		}
		c.earlier[i].stream = stream
	}
	c.linked = true
	return nil
}

// Read implements [store.Stream].
func (c *Chain) Read(ctx context.Context, after int64) (store.Page, error) {
	if !c.linked {
		if info, err := c.Describe(ctx); err != nil || !c.linked {
			return store.Page{Progress: info.Progress}, err
		}
	}
	for _, run := range c.earlier {
		if after >= run.events {
			after -= run.events
			continue
		}
		page, err := run.stream.Read(ctx, after)
		return store.Page{
			// A count past the earlier runs makes the reader ask for more at once.
			Progress: store.Progress{State: store.Running, Count: c.before + 1},
			Events:   page.Events[:min(int64(len(page.Events)), run.events-after)],
			Large:    page.Large,
		}, err
	}
	page, err := c.Stream.Read(ctx, after)
	page.Count += c.before
	return page, err
}
