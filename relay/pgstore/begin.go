package pgstore

import (
	"context"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

var beginErrors = map[string]error{
	"gone": store.ErrGone, "name taken": store.ErrNameTaken, "owner limit": store.ErrOwnerLimit, "undone": store.ErrEnded,
}

func (p postgres) Begin(ctx context.Context, runs []*driver.Run, answer driver.Answer[string]) error {
	var rows []struct {
		N                int
		Outcome, TakenBy string
	}
	if err := p.run(ctx, p.statement("begin_lock"), into(&rows, p.beginning(runs))); err != nil {
		return fail(orFull(err), len(runs), answer)
	}
	var expiredIDs, expiredKeys []string
	for _, row := range rows {
		switch i := row.N - 1; row.Outcome {
		case "busy":
		case "expired": // it is sent again, once the stream that is in its way has been marked as gone
			expiredIDs, expiredKeys = append(expiredIDs, runs[i].ID), append(expiredKeys, runs[i].Key)
		case "taken":
			answer(i, row.TakenBy, nil)
		default:
			answer(i, "", beginErrors[row.Outcome])
		}
	}
	if len(expiredIDs) == 0 {
		return nil
	}
	return p.run(ctx, p.statement("begin_free", expiredIDs, expiredKeys))
}

// beginning leaves each run only the room that the earlier ones of the batch would, and none if one of them
// has its id or key, or a name that it wants alone. Such a run is sent again, and then finds that one stored.
func (p postgres) beginning(runs []*driver.Run) statement {
	type claim struct{ kind, text string }
	var (
		owners  []string
		numbers = map[string]int32{} // of the owners, from 1
		earlier = map[claim]int64{}
	)
	room := column(runs, func(r *driver.Run) int64 {
		if numbers[r.Owner] == 0 {
			owners = append(owners, r.Owner)
			numbers[r.Owner] = int32(len(owners)) //nolint:gosec // a batch is small
		}
		before := func(kind, text string) int64 {
			earlier[claim{kind, text}]++
			return earlier[claim{kind, text}] - 1
		}
		id, key, name, owner := before("id", r.ID), before("key", r.Key), before("name", r.Name), before("owner", r.Owner)
		if id > 0 || (key > 0 && r.Key != "") || (name > 0 && r.Name != "" && r.Alone) {
			return 0
		}
		return int64(r.MaxPerOwner) - owner
	})
	type item = *driver.Run
	return p.statement("begin", owners,
		column(runs, func(r item) int32 { return numbers[r.Owner] }),
		column(runs, func(r item) string { return r.ID }),
		column(runs, func(r item) string { return r.Key }),
		column(runs, func(r item) string { return r.Token }),
		column(runs, func(r item) string { return r.Request }),
		column(runs, func(r item) string { return r.Name }),
		column(runs, func(r item) bool { return r.Bare }),
		column(runs, func(r item) bool { return r.Grace }),
		column(runs, func(r item) bool { return r.Alone }),
		column(runs, func(r item) int64 { return int64(r.MaxPerOwner) }), room,
		column(runs, func(r item) time.Duration { return r.Lease }),
		column(runs, func(r item) time.Duration { return r.Keep }))
}
