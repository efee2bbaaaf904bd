package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// claims are what a run holds outside its stream: its key, its name, and a slot
// among its owner's running streams. In a Cluster each may be on another shard, so
// each is taken by a script of its own, and expires unless it is renewed.
type claims struct {
	server *server
	layout layout
	run    store.Run
	lease  time.Duration
}

// A holder is the stream that a key points to.
type holder struct {
	id   string // empty: none
	live bool   // false: its run never became a stream, so the key is free
}

// findHolder returns ErrGone if the key has outlived its stream: the work may have
// been paid for, so it must not run again. A stream is made before its key and
// deleted after it, so that happens only if Redis has lost it or its producer has died.
func (c claims) findHolder(ctx context.Context) (holder, error) {
	missing := ""
	for {
		id, err := findID(ctx, c.server, findKeyScript, c.layout.key(c.run.Key))
		switch {
		case errors.Is(err, store.ErrGone):
			return holder{}, nil
		case err != nil:
			return holder{}, err
		case id == missing:
			return holder{}, store.ErrGone
		}
		reply, err := c.server.run(ctx, holderScript, c.layout.stream(id).keys())
		if err != nil {
			return holder{}, err
		}
		if reply[0] != "missing" {
			return holder{id: id, live: reply[0] == "live"}, nil
		}
		missing = id // both may have gone since the key was read
	}
}

// findID returns the id that a key or a name points to.
func findID(ctx context.Context, s *server, script *redis.Script, key string) (id string, err error) {
	reply, err := s.run(ctx, script, []string{key})
	if err != nil {
		return "", err
	}
	return reply[0], nil
}

// take claims all that the run needs, unless another run has its key. The key may
// still point to previous, a holder that is not live.
func (c claims) take(ctx context.Context, previous holder) (takenBy string, err error) {
	if c.run.Key != "" {
		keys := []string{c.layout.key(c.run.Key)}
		reply, err := c.server.run(ctx, takeKeyScript, keys, c.run.ID, milliseconds(c.lease+c.run.Keep), previous.id)
		if err != nil {
			return "", err
		}
		if reply[0] != c.run.ID {
			return reply[0], nil
		}
	}
	_, err = c.server.run(ctx, takeSlotScript, []string{c.layout.owner(c.run.Owner)}, c.run.ID, milliseconds(c.lease), c.run.MaxPerOwner)
	if errors.Is(err, store.ErrGone) {
		return "", store.ErrOwnerLimit
	}
	if err != nil {
		return "", err
	}
	return "", c.runAll(ctx, c.onName(takeNameScript))
}

func (c claims) renew(ctx context.Context) error {
	return c.runAll(ctx, c.onSlot(keepSlotScript), c.onKey(c.lease+c.run.Keep), c.onName(keepNameScript))
}

// finish gives up the slot. It leaves the key for as long as the stream is kept, or frees it if there is none.
func (c claims) finish(ctx context.Context, opened bool) error {
	if !opened {
		return c.runAll(ctx, c.onSlot(leaveScript), c.onKey(0))
	}
	return c.runAll(ctx, c.onSlot(leaveScript), c.onKey(c.run.Keep))
}

func (c claims) renewName(ctx context.Context) error { return c.runAll(ctx, c.onName(keepNameScript)) }

// releaseName gives the name back to an older run, if this one never became a stream.
func (c claims) releaseName(ctx context.Context, opened bool) error {
	if !opened {
		return c.runAll(ctx, c.onName(leaveScript))
	}
	return c.runAll(ctx, c.onName(releaseNameScript))
}

func (c claims) onSlot(script *redis.Script) *scriptCall {
	return c.call(script, c.layout.owner(c.run.Owner), c.lease)
}

// onKey returns nil for a run with no key.
func (c claims) onKey(timeToLive time.Duration) *scriptCall {
	if c.run.Key == "" {
		return nil
	}
	return c.call(keepKeyScript, c.layout.key(c.run.Key), timeToLive)
}

// onName returns nil for a run with no name.
func (c claims) onName(script *redis.Script) *scriptCall {
	if c.run.Name == "" {
		return nil
	}
	return c.call(script, c.layout.name(c.run.Name), c.lease)
}

func (c claims) call(script *redis.Script, key string, timeToLive time.Duration) *scriptCall {
	return &scriptCall{script, []string{key}, []any{c.run.ID, milliseconds(timeToLive)}}
}

// runAll makes the calls that are not nil.
func (c claims) runAll(ctx context.Context, optional ...*scriptCall) error {
	var calls []scriptCall
	for _, call := range optional {
		if call != nil {
			calls = append(calls, *call)
		}
	}
	if len(calls) == 0 {
		return nil
	}
	replies, err := c.server.runAll(ctx, calls)
	for _, reply := range replies {
		err = errors.Join(err, translate(reply.Err()))
	}
	return err
}

// milliseconds rounds up, since a time to live of 0 deletes a key.
func milliseconds(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }
