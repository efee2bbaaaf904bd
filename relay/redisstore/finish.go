package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

func (d *redisDriver) Finish(ctx context.Context, endings []driver.Ending, answer driver.Answer[driver.Finished]) error {
	return runEach(ctx, d.server, endings, answer, d.finish)
}

func (d *redisDriver) finish(e driver.Ending, answer func(driver.Finished, error)) step {
	f := &finishing{driver: d, ending: e, answer: answer, parts: partsOf(e.Run, keyPart, ownerPart, streamPart)}
	if !e.Undo {
		return f.next()
	}
	f.parts = partsOf(e.Run, namePart, keyPart, ownerPart, streamPart)
	if d.server.cluster == nil {
		return f.next()
	}
	// Claims go by the id, which may be another run's.
	return d.step(holderScript, e.Run, onlyStream, func(cmd *redis.Cmd) []step {
		reply, err := cmd.StringSlice()
		if err != nil || reply[0] != "own" {
			answer(driver.Finished{}, store.ErrGone)
			return nil
		}
		return []step{f.next()}
	})
}

// A finishing gives up a run's parts. In a Cluster the stream goes last, so that whoever
// sees its end finds the rest free. But a shard that is down must not hold the end up,
// and what it has then lapses by itself.
type finishing struct {
	driver *redisDriver
	ending driver.Ending
	answer func(driver.Finished, error)

	parts   []part // that are still to be given up
	keyLeft bool   // the key may still point to the stream, which then stays to say that it is free
}

func (f *finishing) next() step {
	e := f.ending
	args := []any{e.Opened, e.Complete, e.Stopped, e.Undo, f.keyLeft, e.Position, e.Trailer}
	if f.driver.server.cluster == nil || len(f.parts) == 1 {
		return f.driver.step(finishScript, e.Run, f.parts, last(f.answer, store.ErrGone, parseStatus), args...)
	}
	claim := f.driver.step(finishScript, e.Run, f.parts[:1], func(reply *redis.Cmd) []step {
		f.keyLeft = f.keyLeft || (f.parts[0] == keyPart && reply.Err() != nil)
		f.parts = f.parts[1:]
		return []step{f.next()}
	}, args...)
	claim.optional = true
	return claim
}
