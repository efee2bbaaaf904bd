package pgstore

import (
	"context"
	"slices"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// A streamRow is a row of sql/read.sql.
type streamRow struct {
	N                          int
	Running, Complete, Stopped bool
	Position                   int64
	Format                     int
	Token, Owner, Request      string
	Bare, Opened               bool
	Header, Trailer            []byte
	Chunks                     [][]byte
	FirstSize                  int
}

func (r *streamRow) stream(q driver.Query) (s driver.Stream, err error) {
	s = driver.Stream{
		Progress: store.Progress{State: stateOf(r.Running, r.Complete), Count: r.Position, Stopped: r.Stopped},
		Format:   driver.Format(r.Format), Token: r.Token, Owner: r.Owner, Request: r.Request, Bare: r.Bare, Opened: r.Opened,
		Header: r.Header, Trailer: r.Trailer, Oversize: r.FirstSize,
	}
	if len(r.Chunks) > 0 {
		s.Entries, s.Oversize, err = decodePage(r.Chunks, q.After, q.MaxBytes)
	}
	// A stream from whose middle a chunk was deleted ends there.
	reached := q.After
	for i, entry := range s.Entries {
		width := int64(1)
		if s.Format == driver.Bytes {
			width = int64(len(entry.Data))
		}
		if entry.End-width > reached {
			s.State, s.Count, s.Entries, s.Trailer = store.Partial, reached, s.Entries[:i], nil
			break
		}
		reached = entry.End
	}
	return s, err
}

func stateOf(running, complete bool) store.State {
	switch {
	case running:
		return store.Running
	case complete:
		return store.Complete
	}
	return store.Partial
}

func (p postgres) Read(ctx context.Context, queries []driver.Query, answer driver.Answer[driver.Stream]) error {
	type item = driver.Query
	var rows []streamRow
	read := into(&rows, p.statement("read",
		column(queries, func(q item) string { return q.ID }),
		column(queries, func(q item) bool { return q.Header }),
		column(queries, func(q item) int64 { return q.After }),
		column(queries, func(q item) int64 { return int64(q.MaxBytes) }),
		int64(store.PageBytes), int64(store.PageEvents)))
	locked, err := p.noteAndRun(ctx, queries, read)
	if err != nil {
		return fail(err, len(queries), answer)
	}
	found := make([]*streamRow, len(queries))
	for i := range rows {
		found[rows[i].N-1] = &rows[i]
	}
	for i, q := range queries {
		switch {
		case found[i] == nil:
			answer(i, driver.Stream{}, store.ErrGone)
		case hasNote(q) && slices.Contains(locked, value[string]{q.ID}):
		default:
			s, err := found[i].stream(q)
			answer(i, s, err)
		}
	}
	return nil
}

func hasNote(q driver.Query) bool { return q.Reader || q.Resumed || q.Follow || q.Wake != "" }

// noteAndRun stores what the queries say of readers, and runs read. It returns the ids whose note must be sent again.
func (p postgres) noteAndRun(ctx context.Context, queries []driver.Query, read statement) (locked []value[string], err error) {
	type item = driver.Query
	if !slices.ContainsFunc(queries, hasNote) {
		return nil, p.run(ctx, read)
	}
	err = p.run(ctx, into(&locked, p.statement("note",
		column(queries, func(q item) string { return q.ID }),
		column(queries, func(q item) bool { return q.Reader }),
		column(queries, func(q item) bool { return q.Resumed }),
		column(queries, func(q item) bool { return q.Follow }),
		column(queries, func(q item) string { return q.Wake }),
		driver.FollowFor)), read)
	if code := codeOf(err); code == readOnly || code == diskFull {
		return nil, p.run(ctx, read) // readers are served even if nothing can be written
	}
	return locked, err
}

var lookupKinds = map[driver.LookupKind]string{
	driver.FindKey: "key", driver.FindName: "newest", driver.RunsNamed: "all", driver.LastOpened: "last opened",
}

func (p postgres) Find(ctx context.Context, lookups []driver.Lookup, answer driver.Answer[[]string]) error {
	var rows []struct {
		N   int
		IDs []string
	}
	err := p.run(ctx, into(&rows, p.statement("find",
		column(lookups, func(l driver.Lookup) string { return lookupKinds[l.Kind] }),
		column(lookups, func(l driver.Lookup) string { return l.Digest }))))
	if err != nil {
		return fail(err, len(lookups), answer)
	}
	for _, row := range rows {
		answer(row.N-1, row.IDs, nil)
	}
	return nil
}

func (p postgres) Lost(ctx context.Context) (runs []driver.RunID, err error) {
	err = p.run(ctx, into(&runs, p.statement("lost", p.lostAfter, int64(driver.MaxBatch))))
	return runs, err
}

func (p postgres) Ping(ctx context.Context) error { return p.run(ctx, p.statement("write")) }
