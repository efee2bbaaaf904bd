package redisstore

import (
	"bytes"
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// A script is closed at this many events, so that it does not hold Redis up.
	scriptEvents = 256
	// A stream checks that Redis has room for it each time it has grown by roomStep, so that the largest fail first.
	roomStep = 512 << 10
	// Followers are sent events up to this size, and must fetch more.
	messageBytes = 16 << 10
	// separator stands before each event of a message. SSE takes it for a line end, so the relay's events hold none.
	separator = '\r'
)

// What the scripts reply for an addition that they do not store.
const (
	refused = -1
	noRoom  = -2
)

func (d *redisDriver) Append(ctx context.Context, additions []driver.Addition, answer driver.Answer[driver.Added]) error {
	var steps []step
	shared := make([]int, 0, len(additions)) // the additions of the next appendScript
	events := 0
	for i := range additions {
		a := &additions[i]
		if room := roomWanted(a); a.After == 0 || a.Closing || room > 0 || a.Format == driver.Bytes {
			args := d.appendAnyArgs([]any{a.Closing, room}, a)
			steps = append(steps, d.step(appendOneScript, a.Run, onlyStream, appended([]int{i}, answer), args...))
		} else {
			shared = append(shared, i)
			events += len(a.Entries)
		}
		// In a Cluster each stream has a script to itself, since a script's keys must share a slot.
		if len(shared) > 0 && (d.server.cluster != nil || events >= scriptEvents || i == len(additions)-1) {
			steps = append(steps, d.appendStep(additions, shared, events, answer))
			shared = shared[len(shared):]
			events = 0
		}
	}
	return d.server.run(ctx, steps)
}

// roomWanted is 0 unless it is time to check that the stream holds no more than Redis has left.
func roomWanted(a *driver.Addition) int64 {
	if !a.Closing && a.Size/roomStep > (a.Size-int64(sizeOf(a.Entries)))/roomStep {
		return a.Size
	}
	return 0
}

// appendAnyArgs adds what appendAnyLua takes.
func (d *redisDriver) appendAnyArgs(args []any, a *driver.Addition) []any {
	var endInBytes int64
	if a.Format == driver.Bytes {
		endInBytes = a.Entries[len(a.Entries)-1].End
	}
	return appendArgs(append(args, endInBytes), a, d.layout.stream(a.ID))
}

func (d *redisDriver) appendStep(additions []driver.Addition, which []int, events int, answer driver.Answer[driver.Added]) step {
	keys := make([]string, 0, 2*len(which))
	args := append(make([]any, 0, 1+5*len(which)+events), d.server.publishCommand())
	for _, i := range which {
		meta := d.layout.stream(additions[i].ID)
		keys = append(keys, meta+eventsSuffix, meta+leaseSuffix)
		args = appendArgs(args, &additions[i], meta)
	}
	return step{script: appendScript, keys: keys, args: args, then: appended(which, answer)}
}

// appendArgs adds what appendLua takes. Pointers go into an interface with no allocation.
func appendArgs(args []any, a *driver.Addition, meta string) []any {
	args = append(args, &a.Token, meta+changedSuffix, a.Followed && fitsInMessage(a.Entries), len(a.Entries), &a.After)
	for _, entry := range a.Entries {
		args = append(args, entry.Data)
	}
	return args
}

func appended(which []int, answer driver.Answer[driver.Added]) func(*redis.Cmd) []step {
	return func(reply *redis.Cmd) []step {
		followers, err := reply.Int64Slice()
		for j, i := range which {
			switch {
			case err != nil:
				answer(i, driver.Added{}, translate(err, err))
			case followers[j] == refused:
				answer(i, driver.Added{}, store.ErrEnded)
			case followers[j] == noRoom:
				answer(i, driver.Added{}, store.ErrFull)
			default:
				answer(i, driver.Added{Followed: followers[j] > 0}, nil)
			}
		}
		return nil
	}
}

func fitsInMessage(entries []driver.Entry) bool {
	return sizeOf(entries) <= messageBytes &&
		!slices.ContainsFunc(entries, func(e driver.Entry) bool { return bytes.IndexByte(e.Data, separator) >= 0 })
}

func sizeOf(entries []driver.Entry) (size int) {
	for _, entry := range entries {
		size += len(entry.Data)
	}
	return size
}
