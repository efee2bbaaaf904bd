package redisstore

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/store/engine"
)

// redisDriver is the driver.Driver. On one server each operation is one script. In a
// Cluster a run's stream, key, name and owner may each be on another shard, so the
// same script is called for each in turn.
type redisDriver struct {
	server server
	layout layout
	// lostAfter is driver.LostAfter, but in tests.
	lostAfter time.Duration

	nodes      sync.Map // the *redis.Client of each address that Node has returned
	roomyUntil atomic.Pointer[time.Time]
}

func newDriver(s server, prefix string) *redisDriver {
	return &redisDriver{server: s, layout: layout{prefix: prefix, tagged: s.cluster != nil}, lostAfter: driver.LostAfter}
}

// step calls a script that starts with runLua, on some of a run's parts.
func (d *redisDriver) step(script *redis.Script, run *driver.Run, parts []part, then func(*redis.Cmd) []step, args ...any) step {
	lease, keep := milliseconds(run.Lease), milliseconds(run.Keep)
	common := []any{string(parts), time.Now().UnixMilli(), d.server.publishCommand(), run.ID, run.Token, lease, keep, lease + keep}
	return step{script: script, keys: d.layout.keys(run, parts), args: append(common, args...), then: then}
}

// milliseconds rounds up, since a time to live of 0 deletes a key.
func milliseconds(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

var onlyStream = []part{streamPart}

// withID stands for a run of which only the id is known.
func withID(id string) *driver.Run { return &driver.Run{Run: store.Run{ID: id}} }

func runOf(id driver.RunID) *driver.Run {
	return &driver.Run{Run: store.Run{ID: id.ID, Owner: id.Owner}, Token: id.Token}
}

// runEach runs the chain that first starts for each item of a batch.
func runEach[In, Out any](ctx context.Context, s server, items []In, answer driver.Answer[Out], first func(In, func(Out, error)) step) error {
	steps := make([]step, len(items))
	for i, item := range items {
		steps[i] = first(item, func(out Out, err error) { answer(i, out, err) })
	}
	return s.run(ctx, steps)
}

// last ends a chain with the result that parse makes of the reply, or with the error no if the script says no.
func last[Out any](answer func(Out, error), no error, parse func([]string) Out) func(*redis.Cmd) []step {
	return func(reply *redis.Cmd) []step {
		var out Out
		fields, err := reply.StringSlice()
		if err == nil && parse != nil {
			out = parse(fields)
		}
		answer(out, translate(err, no))
		return nil
	}
}

// saidYes is for a script whose only result is that it did not say no.
func saidYes([]string) bool { return true }

// number reads what a script has formatted.
func number(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

// parseStatus reads what status() gave, at the start of a reply.
func parseStatus(reply []string) driver.Finished {
	states := map[string]store.State{"running": store.Running, "complete": store.Complete, "partial": store.Partial}
	progress := store.Progress{State: states[reply[1]], Count: number(reply[2]), Stopped: reply[3] != ""}
	return driver.Finished{Progress: progress, Resumes: number(reply[4])}
}

func (d *redisDriver) Open(ctx context.Context, openings []driver.Opening, answer driver.Answer[driver.None]) error {
	return runEach(ctx, d.server, openings, answer, func(o driver.Opening, answer func(driver.None, error)) step {
		parts := partsOf(o.Run, streamPart, namePart)
		answerWith := last(answer, store.ErrEnded, nil)
		if d.server.cluster == nil || len(parts) == 1 {
			return d.step(openScript, o.Run, parts, answerWith, int(o.Format), o.Header)
		}
		return d.step(openScript, o.Run, onlyStream, func(opened *redis.Cmd) []step {
			if opened.Err() != nil {
				return answerWith(opened)
			}
			name := d.step(openScript, o.Run, parts[1:], func(*redis.Cmd) []step { return answerWith(opened) })
			name.optional = true // its shard must not hold the stream up
			return []step{name}
		}, int(o.Format), o.Header)
	})
}

func (d *redisDriver) Renew(ctx context.Context, renewals []driver.Renewal, answer driver.Answer[driver.Renewed]) error {
	return runEach(ctx, d.server, renewals, answer, func(r driver.Renewal, answer func(driver.Renewed, error)) step {
		var held bool
		answerWith := last(answer, nil, func(reply []string) driver.Renewed {
			held = reply[0] != ""
			return driver.Renewed{Held: held, Stopped: reply[1] != "", Unread: time.Duration(number(reply[2])) * time.Millisecond}
		})
		parts := partsOf(r.Run, streamPart, keyPart, namePart, ownerPart, unfinishedPart)
		args := []any{r.Position, entryOf(r.Run), entryTime(r.Run)}
		if r.NameOnly {
			parts = []part{namePart}
		}
		if d.server.cluster == nil {
			return d.step(renewScript, r.Run, parts, answerWith, args...)
		}
		// The answer does not wait for the other shards: a claim that lapses ends no run.
		return d.step(renewScript, r.Run, parts[:1], func(reply *redis.Cmd) (claims []step) {
			answerWith(reply)
			for i := 1; held && i < len(parts); i++ {
				claims = append(claims, d.step(renewScript, r.Run, parts[i:i+1], func(*redis.Cmd) []step { return nil }, args...))
			}
			return claims
		}, args...)
	})
}

func (d *redisDriver) Release(ctx context.Context, releases []driver.Release, answer driver.Answer[driver.None]) error {
	return runEach(ctx, d.server, releases, answer, func(r driver.Release, answer func(driver.None, error)) step {
		return d.step(releaseScript, r.Run, []part{namePart}, last(answer, nil, nil), r.Opened)
	})
}

func (d *redisDriver) Stop(ctx context.Context, runs []driver.RunID, answer driver.Answer[bool]) error {
	return runEach(ctx, d.server, runs, answer, func(run driver.RunID, answer func(bool, error)) step {
		return d.step(stopScript, runOf(run), onlyStream, last(answer, nil, saidYes), run.Owner, milliseconds(engine.Lease))
	})
}

func (d *redisDriver) Read(ctx context.Context, queries []driver.Query, answer driver.Answer[driver.Stream]) error {
	return runEach(ctx, d.server, queries, answer, func(q driver.Query, answer func(driver.Stream, error)) step {
		parse := func(reply []string) driver.Stream { return parseStream(q, reply) }
		return d.step(readScript, runOf(driver.RunID{ID: q.ID, Token: q.Wake}), onlyStream, last(answer, store.ErrGone, parse),
			q.Header, q.Reader, q.Resumed, q.After, store.PageEvents, q.MaxBytes)
	})
}

func parseStream(q driver.Query, reply []string) driver.Stream {
	s := driver.Stream{
		Progress: parseStatus(reply).Progress, Format: driver.Format(number(reply[0])),
		Owner: reply[5], Request: reply[6], Bare: reply[7] != "", Opened: reply[8] != "", Token: reply[10], Oversize: int(number(reply[11])),
	}
	if q.Header && s.Opened {
		s.Header = []byte(reply[8])
	}
	if reply[9] != "" {
		s.Trailer = []byte(reply[9])
	}
	for entry := range slices.Chunk(reply[12:], 2) {
		s.Entries = append(s.Entries, driver.Entry{End: number(entry[0][len("0-"):]), Data: []byte(entry[1])})
	}
	return s
}

// Sweep has nothing to do, since every key expires by itself.
func (d *redisDriver) Sweep(context.Context) (bool, error) { return false, nil }

// Ping fails where writes do, but for want of room. PING does not tell that a single server has become a replica.
func (d *redisDriver) Ping(ctx context.Context) error {
	return d.server.eachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
		if err := master.Ping(ctx).Err(); err != nil || d.server.cluster != nil {
			return err
		}
		return master.Del(ctx, d.layout.prefix+"ping").Err()
	})
}
