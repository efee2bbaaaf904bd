package pgstore

import (
	"cmp"
	"context"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// An ending is an item of Finish, with its place in the batch.
type ending struct {
	driver.Ending
	place int
}

// Finish gives undos a transaction of their own. They wait for any Begin that is under way, which no other end should.
func (p postgres) Finish(ctx context.Context, endings []driver.Ending, answer driver.Answer[driver.Finished]) error {
	var (
		ends, undos []ending
		additions   []driver.Addition
	)
	for i, e := range endings {
		if e.Last != nil {
			additions = append(additions, *e.Last)
		}
		if e.Undo {
			undos = append(undos, ending{e, i})
		} else {
			ends = append(ends, ending{e, i})
		}
	}
	var err error
	if len(additions) > 0 {
		err = p.finish(ctx, ends, answer, p.appending(additions))
	}
	if len(additions) == 0 || codeOf(err) == diskFull { // the streams then end partial
		err = p.finish(ctx, ends, answer)
	}
	if len(undos) == 0 {
		return err
	}
	remember := p.statement("undo", column(undos, func(e ending) string { return e.Token }), driver.UndoneFor)
	return cmp.Or(err, p.finish(ctx, undos, answer, p.statement("begin_lock"), remember))
}

func (p postgres) finish(ctx context.Context, endings []ending, answerPlace driver.Answer[driver.Finished], first ...statement) error {
	if len(endings) == 0 {
		return nil
	}
	answer := func(i int, f driver.Finished, err error) { answerPlace(endings[i].place, f, err) }
	var rows []struct {
		N                              int
		Found, Kept, Complete, Stopped bool
		Position, Resumes              int64
	}
	err := p.run(ctx, append(first, into(&rows, p.statement("finish",
		column(endings, func(e ending) string { return e.ID }),
		column(endings, func(e ending) string { return e.Token }),
		column(endings, func(e ending) bool { return e.Opened }),
		column(endings, func(e ending) bool { return e.Complete }),
		column(endings, func(e ending) bool { return e.Stopped }),
		column(endings, func(e ending) bool { return e.Undo }),
		column(endings, func(e ending) int64 { return e.Position }),
		column(endings, func(e ending) []byte { return e.Trailer }),
		column(endings, func(e ending) time.Duration { return e.Keep }))))...)
	if err != nil {
		return fail(err, len(endings), answer)
	}
	var expired []int
	for _, row := range rows {
		if !row.Found {
			expired = append(expired, row.N-1)
			continue
		}
		progress := store.Progress{State: stateOf(false, row.Complete), Count: row.Position, Stopped: row.Stopped}
		answer(row.N-1, driver.Finished{Progress: progress, Resumes: row.Resumes}, unless(row.Kept, store.ErrGone))
	}
	if len(expired) == 0 {
		return nil
	}
	// Their streams are gone, but they have finished, and so are not lost.
	runs := column(expired, func(i int) driver.RunID { return driver.RunID{Token: endings[i].Token, Owner: endings[i].Owner} })
	return p.Claim(ctx, runs, func(j int, _ bool, err error) { answer(expired[j], driver.Finished{}, cmp.Or(err, store.ErrGone)) })
}
