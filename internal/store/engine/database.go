package engine

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/batch"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// beginWindow is how many runs are being begun at once. The rest of a burst waits
	// here, where a request that gives up costs nothing, and not in the database.
	beginWindow = 1024
	// largeWindow is how many events larger than a page travel each way at once, so that they leave connections for the rest.
	largeWindow = 2
	// appendSpacing halves the trips of a busy process whose streams other instances follow, and is shorter than any reader notices.
	appendSpacing = time.Millisecond
	// briefWait is how long the database is given where something is better than waiting out an outage.
	briefWait = 500 * time.Millisecond
	// longPatience is for calls that put the record straight, and that nobody waits for.
	longPatience = 10 * time.Minute
)

// A database is a driver behind its batchers. Each method is a trip there.
type database struct {
	*batch.Health
	pending atomic.Int64 // the weight of the events that are not stored yet

	begins   *batch.Batcher[*driver.Run, string]
	opens    *batch.Batcher[driver.Opening, driver.None]
	appends  *batch.Batcher[driver.Addition, driver.Added]
	renewals *batch.Batcher[driver.Renewal, driver.Renewed]
	endings  *batch.Batcher[driver.Ending, driver.Finished]
	releases *batch.Batcher[driver.Release, driver.None]
	stops    *batch.Batcher[driver.RunID, bool]
	claims   *batch.Batcher[driver.RunID, bool]
	reads    *batch.Batcher[driver.Query, driver.Stream]
	lookups  *batch.Batcher[driver.Lookup, []string]

	// An event that is larger than a page goes by these, and holds up no small ones.
	largeAppends *batch.Batcher[driver.Addition, driver.Added]
	largeReads   *batch.Batcher[driver.Query, driver.Stream]
}

func newDatabase(d driver.Driver, h *batch.Health) *database {
	db := &database{
		Health: h, begins: batch.New(h, d.Begin), opens: batch.New(h, d.Open), appends: batch.New(h, d.Append),
		renewals: batch.New(h, d.Renew), endings: batch.New(h, d.Finish), releases: batch.New(h, d.Release),
		stops: batch.New(h, d.Stop), claims: batch.New(h, d.Claim), reads: batch.New(h, d.Read), lookups: batch.New(h, d.Find),
		largeAppends: batch.New(h, d.Append), largeReads: batch.New(h, d.Read),
	}
	turns := batch.NewTurns()
	db.begins.Turns, db.opens.Turns, db.endings.Turns = turns, turns, turns
	db.begins.Urgent, db.opens.Urgent = true, true // a first event waits for these, and no event for an end
	db.appends.Spacing = appendSpacing
	db.begins.NewestFirst = true
	db.begins.Window = beginWindow
	db.largeAppends.Window = largeWindow
	db.largeReads.Window = largeWindow
	return db
}

// newToken starts with the run's mark, which is stored in no other way. The rest is
// new for each attempt to begin the run, so that the undo of one refuses no other.
func newToken(mark string) string { return mark + "." + rand.Text() }

// markOf reports false for the token of a release that had no marks.
func markOf(token string) (mark string, ok bool) {
	if mark, _, ok = strings.Cut(token, "."); !ok {
		return "", false
	}
	return mark, true
}

func idOf(run *driver.Run) driver.RunID {
	return driver.RunID{ID: run.ID, Token: run.Token, Owner: run.Owner}
}

// begin sends a Begin, and undoes it if it may have taken effect although its caller
// learns otherwise. If it was repeated and has succeeded, an earlier attempt may still arrive.
func (db *database) begin(ctx context.Context, run *driver.Run) (takenBy string, repeated bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	c := &batch.Call[*driver.Run, string]{Ctx: db.Open, In: run}
	takenBy, err = db.begins.Wait(ctx, c)
	if (err != nil || takenBy != "") && c.Unsure() {
		go db.end(driver.Ending{Run: run, Undo: true}) //nolint:errcheck // at worst what it took lapses
	}
	return takenBy, c.Unsure(), err
}

// end keeps trying for long, since a run with no end is reported as lost.
func (db *database) end(e driver.Ending) (driver.Finished, error) {
	return db.endings.Wait(db.Open, &batch.Call[driver.Ending, driver.Finished]{Ctx: db.Open, In: e, Size: len(e.Trailer), Patience: longPatience})
}

// detached waits for do as for a call, and lets it go on if its caller leaves.
func (db *database) detached(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- do(ctx) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return db.GaveUp(ctx.Err())
	}
}

// find returns the run that has an id now.
func (db *database) find(ctx context.Context, id string) (driver.RunID, store.Info, error) {
	s, err := db.reads.Do(ctx, driver.Query{ID: id, Header: true}, 0)
	if err == nil {
		err = checkFormat(s.Format)
	}
	if err != nil {
		return driver.RunID{}, store.Info{}, err
	}
	info := store.Info{Progress: s.Progress, Owner: s.Owner, Request: s.Request, Bare: s.Bare, ByByte: s.Format == driver.Bytes}
	info.Mark, _ = markOf(s.Token)
	if s.Opened {
		info.Header, err = decodeHeader(s.Header)
	}
	return driver.RunID{ID: id, Token: s.Token, Owner: s.Owner}, info, err
}

// describe is find for one run.
func (db *database) describe(ctx context.Context, run driver.RunID) (store.Info, error) {
	found, info, err := db.find(ctx, run.ID)
	if err == nil && found != run {
		return store.Info{}, store.ErrGone
	}
	return info, err
}

// query returns a call about one run. The database knows a stream by its id, so
// this is where the stream of a later run with that id is told apart, as ErrGone.
func query(ctx context.Context, run driver.RunID, q driver.Query, done func(driver.Stream, error)) *batch.Call[driver.Query, driver.Stream] {
	q.ID = run.ID
	return &batch.Call[driver.Query, driver.Stream]{Ctx: ctx, In: q, Size: q.MaxBytes, Done: func(s driver.Stream, err error) {
		done(onlyOf(run, s, err))
	}}
}

func onlyOf(run driver.RunID, s driver.Stream, err error) (driver.Stream, error) {
	switch {
	case err != nil:
		return driver.Stream{}, err
	case s.Token != run.Token || s.Owner != run.Owner:
		return driver.Stream{}, store.ErrGone
	}
	return s, checkFormat(s.Format)
}

func checkFormat(f driver.Format) error {
	if f != driver.Events && f != driver.Bytes {
		return fmt.Errorf("the stream is stored in format %d, which is for a later release", f)
	}
	return nil
}

func (db *database) findOne(ctx context.Context, kind driver.LookupKind, digest string) (string, error) {
	ids, err := db.lookups.Do(ctx, driver.Lookup{Kind: kind, Digest: digest}, 0)
	switch {
	case err != nil:
		return "", err
	case len(ids) == 0:
		return "", store.ErrGone
	}
	return ids[0], nil
}
