package redisstore

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// A stream's hash has its key and its name in these fields.
const keyField, nameField = "key", "name"

func (d *redisDriver) Find(ctx context.Context, lookups []driver.Lookup, answer driver.Answer[[]string]) error {
	return runEach(ctx, d.server, lookups, answer, func(l driver.Lookup, answer func([]string, error)) step {
		where, field := namePart, nameField
		if l.Kind == driver.FindKey {
			where, field = keyPart, keyField
		}
		run := &driver.Run{Run: store.Run{Key: l.Digest, Name: l.Digest}}
		return d.step(findScript, run, []part{where}, func(cmd *redis.Cmd) []step {
			ids, err := cmd.StringSlice()
			if len(ids) == 0 {
				answer(nil, err)
			}
			return d.dropReused(ids, field, l.Digest, answer)
		}, l.Kind == driver.RunsNamed, l.Kind == driver.LastOpened)
	})
}

// dropReused answers with ids, less those that another run has chosen since: a key or a name can outlive its stream.
func (d *redisDriver) dropReused(ids []string, field, digest string, answer func([]string, error)) (steps []step) {
	var asked atomic.Int64
	for i, id := range ids {
		steps = append(steps, d.step(holderScript, withID(id), onlyStream, func(cmd *redis.Cmd) []step {
			if reply, err := cmd.StringSlice(); err == nil && reply[0] == "reused" {
				ids[i] = ""
			}
			if asked.Add(1) == int64(len(ids)) {
				answer(slices.DeleteFunc(ids, func(id string) bool { return id == "" }), nil)
			}
			return nil
		}, field, digest))
	}
	return steps
}
