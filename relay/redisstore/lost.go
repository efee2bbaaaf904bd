package redisstore

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store/driver"
)

var onlyUnfinished = []part{unfinishedPart}

// entryOf is a run's member in the set of the unfinished. It says all that is told of a lost run, whose stream may have expired.
func entryOf(run *driver.Run) string { return run.Token + " " + run.Owner + " " + run.ID }

func parseEntry(entry string) (run driver.RunID) {
	run.Token, entry, _ = strings.Cut(entry, " ")
	run.Owner, run.ID, _ = strings.Cut(entry, " ")
	return run
}

// entryTime is how long the set is kept once a run has last touched it.
func entryTime(run *driver.Run) int64 {
	return milliseconds(run.Lease + driver.LostAfter + driver.LostFor)
}

// Lost asks each overdue run's stream too: in a Cluster, the set's shard may have missed a renewal or a finish.
func (d *redisDriver) Lost(ctx context.Context) ([]driver.RunID, error) {
	var (
		lost    []driver.RunID
		refused error
	)
	err := d.server.run(ctx, []step{d.step(overdueScript, new(driver.Run), onlyUnfinished, func(cmd *redis.Cmd) (steps []step) {
		var entries []string
		entries, refused = cmd.StringSlice()
		lost = make([]driver.RunID, len(entries))
		for i, entry := range entries {
			steps = append(steps, d.askFate(parseEntry(entry), &lost[i]))
		}
		return steps
	}, milliseconds(d.lostAfter), driver.MaxBatch)})
	if lost = slices.DeleteFunc(lost, func(run driver.RunID) bool { return run.ID == "" }); len(lost) > 0 {
		return lost, nil // those of a shard that is down come later
	}
	return nil, cmp.Or(err, refused)
}

// askFate sets lost to the run if it is, and takes a run that has finished out of the set.
func (d *redisDriver) askFate(run driver.RunID, lost *driver.RunID) step {
	return d.step(fateScript, runOf(run), onlyStream, func(cmd *redis.Cmd) []step {
		fate, _ := cmd.StringSlice() // a run with none stays in the set
		switch {
		case slices.Contains(fate, "lost"):
			*lost = run
		case slices.Contains(fate, "finished"):
			return []step{d.claim(run, func(bool, error) {})}
		}
		return nil
	})
}

func (d *redisDriver) Claim(ctx context.Context, runs []driver.RunID, answer driver.Answer[bool]) error {
	return runEach(ctx, d.server, runs, answer, d.claim)
}

func (d *redisDriver) claim(id driver.RunID, answer func(bool, error)) step {
	run := runOf(id)
	return d.step(claimScript, run, onlyUnfinished, last(answer, nil, saidYes), entryOf(run))
}
