package pgstore

import (
	"context"
	"errors"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// postgres is the driver. Each method is one transaction, whose statements are in sql/.
// They number the items of a batch from 1, and return no row for one that must be sent again.
type postgres struct{ *database }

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

var beginErrors = map[string]error{"gone": store.ErrGone, "name taken": store.ErrNameTaken, "owner limit": store.ErrOwnerLimit}

func (p postgres) Begin(ctx context.Context, runs []*driver.Run, answer driver.Answer[string]) error {
	type item = *driver.Run
	ids := column(runs, func(r item) string { return r.ID })
	keys := column(runs, func(r item) string { return r.Key })
	var rows []struct {
		N                int
		Outcome, TakenBy string
	}
	err := p.run(ctx, p.statement("begin_limits"), p.statement("begin_lock"), p.statement("begin_free", ids, keys),
		into(&rows, p.statement("begin", ids, keys,
			column(runs, func(r item) string { return r.Token }),
			column(runs, func(r item) string { return r.Owner }),
			column(runs, func(r item) string { return r.Request }),
			column(runs, func(r item) string { return r.Name }),
			column(runs, func(r item) bool { return r.Bare }),
			column(runs, func(r item) bool { return r.Grace }),
			column(runs, func(r item) bool { return r.Alone }),
			column(runs, func(r item) int64 { return int64(r.MaxPerOwner) }),
			column(runs, func(r item) time.Duration { return r.Lease }),
			column(runs, func(r item) time.Duration { return r.Keep }))))
	if err != nil {
		return fail(orFull(err), len(runs), answer)
	}
	for _, row := range rows {
		switch row.Outcome {
		case "busy":
		case "taken":
			answer(row.N-1, row.TakenBy, nil)
		default:
			answer(row.N-1, "", beginErrors[row.Outcome])
		}
	}
	return nil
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

func (p postgres) Append(ctx context.Context, additions []driver.Addition, answer driver.Answer[driver.Added]) error {
	type item = driver.Addition
	var rows []struct {
		Accepted      []int32
		Notifications int
	}
	err := p.run(ctx, into(&rows, p.statement("append",
		column(additions, func(a item) string { return a.ID }),
		column(additions, func(a item) string { return a.Token }),
		column(additions, func(a item) int64 { return a.After }),
		column(additions, func(a item) int64 { return a.Entries[len(a.Entries)-1].End }),
		column(additions, func(a item) int64 { return int64(sizeOf(a.Entries)) }),
		column(additions, func(a item) []byte { return encodeChunk(a.Entries) }))))
	if err != nil {
		return fail(orFull(err), len(additions), answer)
	}
	accepted := make([]bool, len(additions))
	for _, n := range rows[0].Accepted {
		accepted[n-1] = true
	}
	for i := range additions {
		answer(i, driver.Added{}, unless(accepted[i], store.ErrEnded))
	}
	return nil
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

func (p postgres) Finish(ctx context.Context, endings []driver.Ending, answer driver.Answer[driver.Finished]) error {
	type item = driver.Ending
	var rows []struct {
		N                       int
		Kept, Complete, Stopped bool
		Position, Resumes       int64
	}
	err := p.run(ctx, into(&rows, p.statement("finish",
		column(endings, func(e item) string { return e.ID }),
		column(endings, func(e item) string { return e.Token }),
		column(endings, func(e item) bool { return e.Opened }),
		column(endings, func(e item) bool { return e.Complete }),
		column(endings, func(e item) bool { return e.Stopped }),
		column(endings, func(e item) bool { return e.Undo }),
		column(endings, func(e item) int64 { return e.Position }),
		column(endings, func(e item) []byte { return e.Trailer }),
		column(endings, func(e item) time.Duration { return e.Keep }))))
	if err != nil {
		return fail(err, len(endings), answer)
	}
	for _, row := range rows {
		progress := store.Progress{State: stateOf(false, row.Complete), Count: row.Position, Stopped: row.Stopped}
		answer(row.N-1, driver.Finished{Progress: progress, Resumes: row.Resumes}, unless(row.Kept, store.ErrGone))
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

func (p postgres) Stop(ctx context.Context, ids []string, answer driver.Answer[bool]) error {
	var rows []struct {
		N          int
		WasRunning bool
	}
	if err := p.run(ctx, into(&rows, p.statement("stop", ids))); err != nil {
		return fail(err, len(ids), answer)
	}
	for _, row := range rows {
		answer(row.N-1, row.WasRunning, nil)
	}
	return nil
}

func (p postgres) Sweep(ctx context.Context) (more bool, err error) {
	var rows []value[bool]
	err = p.run(ctx, into(&rows, p.statement("sweep")))
	return err == nil && rows[0].Is, err
}
