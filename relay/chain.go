package relay

import (
	"context"
	"encoding/hex"
	"errors"
	"math"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

// continuesHeader tells a follower that the turn continues a message, whose beginning
// the stream lacks. The page must take that from its history.
const continuesHeader = "Stitch-Continues"

// chainID turns a run's id into its chain's, and back. A chain counts its events from
// the first run's start, so it needs an id of its own: no instance, not even one of an
// earlier release, can then take a place in one for a place in the other.
func chainID(stream string) string {
	id, _ := hex.DecodeString(stream) // every stream's id is hex
	for i := range id {
		id[i] ^= 0x5c
	}
	return hex.EncodeToString(id)
}

// A chain shows a continued turn and its earlier runs as one stream. It stands in for
// the store while one request is served, and takes every id to mean that stream.
type chain struct {
	store.Backend
	last     string // the continued turn's own stream
	owner    string
	earlier  []wire.Place
	before   int64 // the events of all earlier runs
	onResume func()
}

// openChain returns ErrGone unless the run has earlier runs, and all their events past after are still kept.
func (f *finder) openChain(ctx context.Context, stream string, info store.Info, after int64) (*chain, error) {
	c := &chain{Backend: f.store, last: stream, owner: info.Owner, onResume: func() { f.resumes.Add(1) }}
	for text := range strings.SplitSeq(info.Header.Get(earlierHeader), " ") {
		run, ok := wire.ParsePlace(text)
		if !ok {
			return nil, store.ErrGone
		}
		c.earlier = append(c.earlier, run)
		if c.before += run.After; c.before <= after {
			continue
		}
		if err := c.checkKept(ctx, run); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// checkKept also asks for the owner: once a run has expired, anyone may choose its id.
func (c *chain) checkKept(ctx context.Context, run wire.Place) error {
	info, err := c.Backend.Describe(ctx, run.Stream)
	if err == nil && (info.Owner != c.owner || info.Count < run.After) {
		return store.ErrGone
	}
	return err
}

func (c *chain) Describe(ctx context.Context, _ string) (store.Info, error) {
	info, err := c.Backend.Describe(ctx, c.last)
	info.Count += c.before
	return info, err
}

func (c *chain) Read(ctx context.Context, _ string, after int64) (store.Page, error) {
	for _, run := range c.earlier {
		if after >= run.After {
			after -= run.After
			continue
		}
		page, err := c.Backend.Read(ctx, run.Stream, after)
		if err == nil {
			err = c.checkKept(ctx, run)
		}
		// A count past the earlier runs makes the reader ask for more at once.
		progress := store.Progress{State: store.Running, Count: c.before + 1}
		return store.Page{Progress: progress, Events: page.Events[:min(int64(len(page.Events)), run.After-after)]}, err
	}
	page, err := c.Backend.Read(ctx, c.last, after)
	page.Count += c.before
	return page, err
}

func (c *chain) Watch(string) (<-chan struct{}, func()) { return c.Backend.Watch(c.last) }

func (c *chain) NoteReader(string) { c.Backend.NoteReader(c.last) }

func (c *chain) NoteResume(string) {
	c.onResume()
	c.Backend.NoteResume(c.last)
}

func (c *chain) Stop(ctx context.Context, _ string) error { return c.Backend.Stop(ctx, c.last) }

// through returns a finder like f that reads from a chain. Call done when it has answered.
func (f *finder) through(c *chain) (chained *finder, done func()) {
	f.sender.readers.Add(1)
	s := &sender{store: c, origins: f.sender.origins, pulse: f.pulse, log: f.log, logID: logID(c.last)}
	chained = &finder{store: c, isChat: f.isChat, pulse: f.pulse, sender: s, log: f.log}
	return chained, func() { f.sender.readers.Add(-1) }
}

// replayMessage answers a follower with a run, after the earlier runs of its message, if it has any.
func (f *finder) replayMessage(w http.ResponseWriter, r *http.Request, stream string, info store.Info) error {
	c, err := f.openChain(r.Context(), stream, info, 0)
	if errors.Is(err, store.ErrGone) {
		if info.Header.Get(earlierHeader) != "" {
			w.Header().Set(continuesHeader, "true")
		}
		f.replay(w, r, stream, info)
		return nil
	}
	if err != nil {
		return err
	}
	chained, done := f.through(c)
	defer done()
	chained.replay(w, r, chainID(stream), info)
	return nil
}

// servePlaceOrChain is servePlace for an id that may also be a chain's.
func (f *finder) servePlaceOrChain(w http.ResponseWriter, r *http.Request, who asker, at wire.Place) error {
	if err := f.servePlace(w, r, who, at); !errors.Is(err, store.ErrGone) {
		return err
	}
	stream := chainID(at.Stream)
	info, err := f.store.Describe(r.Context(), stream)
	if err != nil {
		return err
	}
	if !who.owns(info) {
		return store.ErrGone
	}
	needed := at.After
	if r.Method == http.MethodDelete {
		needed = math.MaxInt64 // a stop reads nothing
	}
	c, err := f.openChain(r.Context(), stream, info, needed)
	if err != nil {
		return err
	}
	chained, done := f.through(c)
	defer done()
	return chained.servePlace(w, about(r, stream), who, at)
}
