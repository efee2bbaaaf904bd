package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// Trial takes a stream through every operation of the driver, and returns the first
// error. The stream expires a second later.
func (e *Engine) Trial(ctx context.Context) error {
	db := e.db
	run := e.newRun(store.Run{
		ID: ownPrefix + rand.Text(), Owner: rand.Text(), Key: rand.Text(), Name: rand.Text(), Alone: true, Grace: true, Keep: time.Second, MaxPerOwner: 1,
	})
	if _, _, err := db.begin(ctx, run); err != nil {
		return err
	}
	event := driver.Entry{End: 1, Data: []byte("data: trial\n")}
	return cmp.Or(
		errorOf(db.opens.Do(ctx, driver.Opening{Run: run, Format: driver.Events, Header: []byte("{}")}, 0)),
		errorOf(db.appends.Do(ctx, driver.Addition{Run: run, Format: driver.Events, Entries: []driver.Entry{event}, Size: int64(len(event.Data))}, 0)),
		errorOf(db.reads.Do(ctx, driver.Query{ID: run.ID, Header: true, MaxBytes: tailWeight, Follow: true, Reader: true, Resumed: true}, 0)),
		errorOf(db.renewals.Do(ctx, driver.Renewal{Run: run, Position: 1}, 0)),
		errorOf(e.FindKey(ctx, run.Key)),
		errorOf(e.FindName(ctx, run.Name)),
		errorOf(e.RunsNamed(ctx, run.Name)),
		errorOf(e.LastOpened(ctx, run.Name)),
		errorOf(db.stops.Do(ctx, idOf(run), 0)),
		errorOf(db.endings.Do(ctx, driver.Ending{Run: run, Opened: true, Complete: true, Position: 1}, 0)),
		errorOf(db.releases.Do(ctx, driver.Release{Run: run, Opened: true}, 0)),
		errorOf(e.driver.Lost(ctx)),
		errorOf(db.claims.Do(ctx, idOf(run), 0)),
		errorOf(e.driver.Sweep(ctx)),
	)
}

func errorOf[T any](_ T, err error) error { return err }
