package pgstore

import (
	"context"
	"errors"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// postgres is the driver. As a rule each method is one transaction, whose statements are in sql/.
// They number the items of a batch from 1, and return no row for one that must be sent again.
type postgres struct {
	*database
	// lostAfter is driver.LostAfter, but in tests.
	lostAfter time.Duration
}

// fail answers a whole batch with an error that sending it again would not cure, and returns any other.
func fail[T any](err error, items int, answer driver.Answer[T]) error {
	if _, refused := errors.AsType[refusal](err); !refused && !errors.Is(err, store.ErrFull) {
		return err
	}
	var none T
	for i := range items {
		answer(i, none, err)
	}
	return nil
}

// orFull is for a write that a full disk should refuse. Any other waits for room.
func orFull(err error) error {
	if codeOf(err) == diskFull {
		return errors.Join(store.ErrFull, err)
	}
	return err
}

// unless returns err if ok is false.
func unless(ok bool, err error) error {
	if ok {
		return nil
	}
	return err
}

func (p postgres) Open(ctx context.Context, openings []driver.Opening, answer driver.Answer[driver.None]) error {
	type item = driver.Opening
	var rows []struct {
		N    int
		Held bool
	}
	err := p.run(ctx, into(&rows, p.statement("open",
		column(openings, func(o item) string { return o.ID }),
		column(openings, func(o item) string { return o.Token }),
		column(openings, func(o item) int64 { return int64(o.Format) }),
		column(openings, func(o item) []byte { return o.Header }))))
	if err != nil {
		return fail(err, len(openings), answer)
	}
	for _, row := range rows {
		answer(row.N-1, driver.None{}, unless(row.Held, store.ErrEnded))
	}
	return nil
}

func (p postgres) appending(additions []driver.Addition) statement {
	type item = driver.Addition
	return p.statement("append",
		column(additions, func(a item) string { return a.ID }),
		column(additions, func(a item) string { return a.Token }),
		column(additions, func(a item) int64 { return a.After }),
		column(additions, func(a item) int64 { return a.Entries[len(a.Entries)-1].End }),
		column(additions, func(a item) int64 { return int64(sizeOf(a.Entries)) }),
		column(additions, func(a item) []byte { return encodeChunk(a.Entries) }))
}

func (p postgres) Append(ctx context.Context, additions []driver.Addition, answer driver.Answer[driver.Added]) error {
	var rows []struct {
		Accepted, Followed []int32
		Notifications      int
	}
	err := p.run(ctx, into(&rows, p.appending(additions)))
	if err != nil {
		return fail(orFull(err), len(additions), answer)
	}
	accepted, followed := flags(len(additions), rows[0].Accepted), flags(len(additions), rows[0].Followed)
	for i := range additions {
		answer(i, driver.Added{Followed: followed[i]}, unless(accepted[i], store.ErrEnded))
	}
	return nil
}

// flags says for each item of a batch whether its number is among those given.
func flags(items int, numbers []int32) []bool {
	set := make([]bool, items)
	for _, n := range numbers {
		set[n-1] = true
	}
	return set
}

// Renew needs no answer about names: one whose row is locked is renewed the next time, well before it lapses.
func (p postgres) Renew(ctx context.Context, renewals []driver.Renewal, answer driver.Answer[driver.Renewed]) error {
	type item = driver.Renewal
	var rows []struct {
		N int
		driver.Renewed
	}
	tokens := column(renewals, func(r item) string { return r.Token })
	leases := column(renewals, func(r item) time.Duration { return r.Lease })
	err := p.run(ctx,
		into(&rows, p.statement("renew", column(renewals, func(r item) string { return r.ID }), tokens,
			column(renewals, func(r item) int64 { return r.Position }), leases,
			column(renewals, func(r item) time.Duration { return r.Keep }))),
		p.statement("hold_name", column(renewals, func(r item) string { return r.Name }), tokens, leases))
	if err != nil {
		return fail(err, len(renewals), answer)
	}
	for _, row := range rows {
		answer(row.N-1, row.Renewed, nil)
	}
	return nil
}

func (p postgres) Release(ctx context.Context, releases []driver.Release, answer driver.Answer[driver.None]) error {
	type item = driver.Release
	var rows []value[int]
	err := p.run(ctx, into(&rows, p.statement("hold_name",
		column(releases, func(r item) string { return r.Name }),
		column(releases, func(r item) string { return r.Token }),
		make([]time.Duration, len(releases)))))
	if err != nil {
		return fail(err, len(releases), answer)
	}
	for _, n := range rows {
		answer(n.Is-1, driver.None{}, nil)
	}
	return nil
}

func (p postgres) Stop(ctx context.Context, runs []driver.RunID, answer driver.Answer[bool]) error {
	return p.change(ctx, len(runs), answer, p.statement("stop",
		column(runs, func(r driver.RunID) string { return r.ID }),
		column(runs, func(r driver.RunID) string { return r.Token })))
}

func (p postgres) Claim(ctx context.Context, runs []driver.RunID, answer driver.Answer[bool]) error {
	return p.change(ctx, len(runs), answer, p.statement("claim",
		column(runs, func(r driver.RunID) string { return r.Owner }),
		column(runs, func(r driver.RunID) string { return r.Token })))
}

// change runs a statement that says of each item whether it has changed it.
func (p postgres) change(ctx context.Context, items int, answer driver.Answer[bool], s statement) error {
	var rows []struct {
		N       int
		Changed bool
	}
	if err := p.run(ctx, into(&rows, s)); err != nil {
		return fail(err, items, answer)
	}
	for _, row := range rows {
		answer(row.N-1, row.Changed, nil)
	}
	return nil
}

// Sweep vacuums too after the disk was full. Autovacuum would come late, and leave the
// space to the table that had it, so that an index that must grow would still find none.
func (p postgres) Sweep(ctx context.Context) (more bool, err error) {
	var rows []value[bool]
	if err := p.run(ctx, into(&rows, p.statement("sweep", driver.LostAfter+driver.LostFor))); err != nil {
		return false, err
	}
	if more = rows[0].Is; !more && p.wasFull.Load() {
		p.vacuums.Do(func() {
			p.wasFull.Store(false)
			err = p.withConn(ctx, func(c *conn) error { return c.sendAlone(p.statement("vacuum").sql) })
		})
	}
	return more, err
}
