package engine

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// beginWindow is how many runs are being begun at once. The rest of a burst waits
	// here, where a request that gives up costs nothing, and not in the database.
	beginWindow = 1024
	// largeWindow is how many events larger than a page travel each way at once, so that they leave connections for the rest.
	largeWindow = 2
)

// A database is a driver behind its lanes. Each method is a trip there.
type database struct {
	*health
	admission *admission

	begins   *lane[*driver.Run, string]
	opens    *lane[driver.Opening, driver.None]
	appends  *lane[driver.Addition, driver.Added]
	renewals *lane[driver.Renewal, driver.Renewed]
	endings  *lane[driver.Ending, driver.Finished]
	releases *lane[driver.Release, driver.None]
	stops    *lane[driver.RunID, bool]
	reads    *lane[driver.Query, driver.Stream]
	lookups  *lane[driver.Lookup, []string]

	// An event that is larger than a page goes by these, and holds up no small ones.
	largeAppends *lane[driver.Addition, driver.Added]
	large        *largeEvents
}

func newDatabase(d driver.Driver, h *health) *database {
	db := &database{
		health: h, admission: newAdmission(), begins: newLane(h, d.Begin), opens: newLane(h, d.Open), appends: newLane(h, d.Append),
		renewals: newLane(h, d.Renew), endings: newLane(h, d.Finish), releases: newLane(h, d.Release),
		stops: newLane(h, d.Stop), reads: newLane(h, knownFormats(d)), lookups: newLane(h, d.Find),
		largeAppends: newLane(h, d.Append),
		large:        &largeEvents{reads: newLane(h, knownFormats(d)), held: map[largeKey]*largeEvent{}},
	}
	db.begins.newestFirst = true
	db.begins.window = beginWindow
	db.largeAppends.window = largeWindow
	db.large.reads.window = largeWindow
	return db
}

// knownFormats is the driver's Read, but refuses a stream of a later release.
func knownFormats(d driver.Driver) func(context.Context, []driver.Query, driver.Answer[driver.Stream]) error {
	return func(ctx context.Context, queries []driver.Query, answer driver.Answer[driver.Stream]) error {
		return d.Read(ctx, queries, func(i int, s driver.Stream, err error) {
			if err == nil && !format(s.Format).known() {
				err = fmt.Errorf("the stream is stored in format %d, which is for a later release", s.Format)
			}
			answer(i, s, err)
		})
	}
}

func (db *database) describe(ctx context.Context, id string) (store.Info, error) {
	s, err := db.reads.do(ctx, driver.Query{ID: id, Header: true}, 0)
	if err != nil {
		return store.Info{}, err
	}
	info := store.Info{Progress: s.Progress, Owner: s.Owner, Request: s.Request, Bare: s.Bare, ByByte: format(s.Format).byByte()}
	if s.Opened {
		err = json.Unmarshal(s.Header, &info.Header)
	}
	return info, err
}

// read returns a page. If reader is set, it notes that the stream has one.
func (db *database) read(ctx context.Context, id string, after int64, reader bool) (store.Page, error) {
	s, err := db.reads.do(ctx, driver.Query{ID: id, After: after, MaxBytes: store.PageBytes, Reader: reader}, store.PageBytes)
	if err != nil {
		return store.Page{}, err
	}
	events, end := format(s.Format).events(after, s.Entries)
	page := store.Page{Progress: s.Progress, Events: events}
	if s.Oversize == 0 {
		if s.State != store.Running && end >= s.Count {
			page.Trailer = s.Trailer
		}
		return page, nil
	}

	event, err := db.large.fetch(ctx, largeKey{id: id, owner: s.Owner, after: after, size: s.Oversize})
	if err == nil && s.State != store.Running && after+1 == s.Count {
		page, err = db.read(ctx, id, s.Count, false) // for the trailer
	}
	if err != nil {
		return store.Page{}, err
	}
	page.Events = [][]byte{event}
	return page, nil
}

// note sends a query for what it writes, and does not wait.
func (db *database) note(q driver.Query) {
	db.reads.start(&call[driver.Query, driver.Stream]{ctx: db.open, in: q, done: func(driver.Stream, error) {}})
}

func (db *database) findOne(ctx context.Context, kind driver.LookupKind, digest string) (string, error) {
	ids, err := db.lookups.do(ctx, driver.Lookup{Kind: kind, Digest: digest}, 0)
	switch {
	case err != nil:
		return "", err
	case len(ids) == 0:
		return "", store.ErrGone
	}
	return ids[0], nil
}
