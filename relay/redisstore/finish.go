package redisstore

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

func (d *redisDriver) Finish(ctx context.Context, endings []driver.Ending, answer driver.Answer[driver.Finished]) error {
	return runEach(ctx, d.server, endings, answer, func(e driver.Ending, answer func(driver.Finished, error)) step {
		f := &finishing{driver: d, ending: e, answer: answer, parts: partsOf(e.Run, keyPart, ownerPart, unfinishedPart, streamPart)}
		if e.Undo {
			f.parts = append(partsOf(e.Run, namePart), f.parts...)
		}
		return f.next()
	})
}

// A finishing gives up a run's parts. In a Cluster the stream goes last, so that whoever
// sees its end finds the rest free. But a shard that is down must not hold the end up,
// and what it has then lapses by itself.
type finishing struct {
	driver *redisDriver
	ending driver.Ending
	answer func(driver.Finished, error)

	parts []part // that are still to be given up
	// pointedTo says that a part may still lead to the stream, which then stays to say how the run ended.
	pointedTo bool
}

func (f *finishing) next() step {
	if f.driver.server.cluster == nil || len(f.parts) == 1 {
		return f.giveUp(f.parts, last(f.answer, store.ErrGone, parseStatus))
	}
	claim := f.giveUp(f.parts[:1], func(reply *redis.Cmd) []step {
		f.pointedTo = f.pointedTo || (reply.Err() != nil && (f.parts[0] == keyPart || f.parts[0] == unfinishedPart))
		f.parts = f.parts[1:]
		return []step{f.next()}
	})
	claim.optional = true
	return claim
}

func (f *finishing) giveUp(parts []part, then func(*redis.Cmd) []step) step {
	e := f.ending
	args := []any{e.Opened, e.Complete, e.Stopped, f.pointedTo, e.Position, e.Trailer, entryOf(e.Run), milliseconds(driver.UndoneFor)}
	if e.Last != nil && slices.Contains(parts, streamPart) {
		args = f.driver.appendAnyArgs(args, e.Last)
	}
	if e.Undo {
		parts = append(slices.Clip(parts), undonePart)
	}
	return f.driver.step(finishScript, e.Run, parts, then, args...)
}
