package redisstore

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// reserve is the most memory that Redis keeps from new streams, for running ones to finish in.
	reserve = 256 << 20
	// roomyFor is how long a server that has twice the reserve left is not asked again. Asking costs as much as all the rest of a Begin.
	roomyFor = 100 * time.Millisecond
)

func (d *redisDriver) Begin(ctx context.Context, runs []*driver.Run, answer driver.Answer[string]) error {
	return runEach(ctx, d.server, runs, answer, func(run *driver.Run, answer func(string, error)) step {
		b := &beginning{driver: d, run: run, answer: answer, parts: partsOf(run, streamPart, keyPart, namePart, ownerPart, unfinishedPart)}
		b.looking = d.server.cluster != nil && run.Key != ""
		return b.next()
	})
}

// A beginning takes a run's parts. In a Cluster it first looks at the key, which wins over
// all else. It then makes the stream, so that no key points to one that is yet to come.
type beginning struct {
	driver *redisDriver
	run    *driver.Run
	answer func(takenBy string, err error)

	parts      []part // that are still to be taken
	looking    bool
	created    bool   // the stream is made, and must be given up if the run is refused
	freeHolder string // an id that the key may have, and be free all the same
	missing    string // an id that the key had, with no stream
}

// taking returns the parts of the next step.
func (b *beginning) taking() []part {
	switch {
	case b.looking:
		return []part{keyPart}
	case b.driver.server.cluster != nil:
		return b.parts[:1]
	}
	return b.parts
}

func (b *beginning) next() step {
	run, keptFree := b.run, reserve
	if until := b.driver.roomyUntil.Load(); until != nil && time.Now().Before(*until) {
		keptFree = 0
	}
	args := []any{
		b.looking, b.freeHolder, run.Alone, run.MaxPerOwner, keptFree, entryOf(run), entryTime(run),
		"v", int(driver.Events), "owner", run.Owner, "request", run.Request,
	}
	if run.Key != "" {
		args = append(args, keyField, run.Key)
	}
	if run.Name != "" {
		args = append(args, nameField, run.Name)
	}
	if run.Bare {
		args = append(args, "bare", 1)
	}
	if run.Grace {
		args = append(args, "grace", 1)
	}
	parts := append(slices.Clip(b.taking()), undonePart)
	if parts[0] != unfinishedPart {
		return b.driver.step(beginScript, run, parts, b.took, args...)
	}
	// All runs have this part on one shard, which must not hold them up.
	listing := b.driver.step(beginScript, run, parts, func(*redis.Cmd) []step {
		b.answer("", nil)
		return nil
	}, args...)
	listing.optional = true
	return listing
}

var refusals = map[string]error{"name": store.ErrNameTaken, "owner": store.ErrOwnerLimit, "full": store.ErrFull, "undone": store.ErrEnded}

func (b *beginning) took(cmd *redis.Cmd) []step {
	reply, err := cmd.StringSlice()
	switch {
	case err != nil:
		return b.refuse("", translate(err, err))
	case reply[0] == "key":
		return b.askAbout(reply[1])
	case reply[0] == "id":
		return b.refuse(b.run.ID, nil)
	case reply[0] != "ok":
		return b.refuse("", refusals[reply[0]])
	case b.looking:
		b.looking = false
	default:
		b.parts = b.parts[len(b.taking()):]
		b.created = true
	}
	if slices.Contains(reply, "roomy") && b.driver.server.cluster == nil { // one shard cannot speak for another
		b.driver.roomyUntil.Store(new(time.Now().Add(roomyFor)))
	}
	if len(b.parts) > 0 {
		return []step{b.next()}
	}
	b.answer("", nil)
	return nil
}

// askAbout looks at the stream that the key points to. A key that has outlived its stream
// is ErrGone: the work may have been paid for, so it must not run again. A stream is made before
// its key and deleted after it, so that happens only if Redis has lost it or its producer has died.
func (b *beginning) askAbout(holder string) []step {
	return []step{b.driver.step(holderScript, withID(holder), onlyStream, func(cmd *redis.Cmd) []step {
		reply, err := cmd.StringSlice()
		switch {
		case err != nil:
			return b.refuse("", err)
		case reply[0] == "live":
			return b.refuse(holder, nil)
		case reply[0] == "free":
			b.freeHolder = holder
		case holder == b.missing:
			return b.refuse("", store.ErrGone)
		default:
			b.missing = holder // both may have gone since the key was read
		}
		return []step{b.next()}
	}, keyField, b.run.Key)}
}

func (b *beginning) refuse(takenBy string, err error) []step {
	if !b.created {
		b.answer(takenBy, err)
		return nil
	}
	f := &finishing{driver: b.driver, ending: driver.Ending{Run: b.run}, parts: partsOf(b.run, namePart, keyPart, ownerPart, streamPart)}
	f.answer = func(driver.Finished, error) { b.answer(takenBy, err) }
	return []step{f.next()}
}
