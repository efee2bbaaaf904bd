package pgstore

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/drivertest"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newDriver(t *testing.T, url string, o Options) postgres {
	return driverOn(t, dbtest.PostgresPool(t, url).Config(), o)
}

func driverOn(t *testing.T, config *pgxpool.Config, o Options) postgres {
	db := newDatabase(config, o)
	t.Cleanup(db.close)
	return postgres{db, drivertest.LostAfter}
}

func newStore(t *testing.T, url string, o Options) *Store {
	s := New(dbtest.PostgresPool(t, url), o)
	t.Cleanup(func() { s.Close() })
	return s
}

// answers sends a batch once, and returns the results of the items that were answered.
func answers[In, Out any](t *testing.T, method func(context.Context, []In, driver.Answer[Out]) error, items ...In) map[int]Out {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	results := map[int]Out{}
	require.NoError(t, method(ctx, items, func(i int, out Out, err error) {
		require.NoError(t, err)
		results[i] = out
	}))
	return results
}

func newRun() *driver.Run {
	run := &driver.Run{Run: storetest.NewRun(), Token: rand.Text(), Lease: time.Minute}
	run.Key, run.Name = rand.Text(), rand.Text()
	return run
}

func opening(run *driver.Run) driver.Opening {
	return driver.Opening{Run: run, Format: driver.Events, Header: []byte("{}")}
}

func addition(run *driver.Run, after int64, size int) driver.Addition {
	return driver.Addition{Run: run, After: after, Entries: []driver.Entry{{End: after + 1, Data: make([]byte, size)}}}
}

// open begins and opens n runs.
func open(t *testing.T, d postgres, n int) []*driver.Run {
	runs := column(make([]int, n), func(int) *driver.Run { return newRun() })
	require.Len(t, answers(t, d.Begin, runs...), n)
	require.Len(t, answers(t, d.Open, column(runs, opening)...), n)
	return runs
}

func count(t *testing.T, d postgres, from string) (n int) {
	require.NoError(t, d.conns.QueryRow(t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
	return n
}

func TestConformance(t *testing.T) {
	t.Parallel()
	// The driver must not count on the usual isolation.
	server := dbtest.StartPostgres(t, "default_transaction_isolation=serializable")
	t.Run("direct", func(t *testing.T) {
		t.Parallel()
		drivertest.Run(t, newDriver(t, server.URL(), Options{}))
	})
	t.Run("behind PgBouncer, in a schema", func(t *testing.T) {
		t.Parallel()
		server.Exec(t, `CREATE SCHEMA "Odd ""name"`)
		drivertest.RunDeaf(t, newDriver(t, server.StartPgBouncer(t).URL(), Options{Schema: `Odd "name`}))
	})
}

func TestALockedRowHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	d := newDriver(t, server.URL(), Options{})
	runs := open(t, d, 2)
	locked, free := runs[0], runs[1]
	tx, err := dbtest.PostgresPool(t, server.URL()).Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	_, err = tx.Exec(t.Context(), "SELECT FROM stitch_streams WHERE id = $1 FOR UPDATE", locked.ID)
	require.NoError(t, err)

	onlyTheFree := func(results any) {
		t.Helper()
		assert.Len(t, results, 1)
		assert.Contains(t, results, 1)
	}
	assert.Len(t, answers(t, d.Append, addition(locked, 0, 1), addition(free, 0, 1)), 2)
	assert.Len(t, answers(t, d.Read, driver.Query{ID: locked.ID}, driver.Query{ID: free.ID}), 2)
	onlyTheFree(answers(t, d.Open, opening(locked), opening(free)))
	onlyTheFree(answers(t, d.Read, driver.Query{ID: locked.ID, Follow: true}, driver.Query{ID: free.ID, Follow: true}))
	onlyTheFree(answers(t, d.Renew, driver.Renewal{Run: locked}, driver.Renewal{Run: free}))
	onlyTheFree(answers(t, d.Stop, drivertest.IDOf(locked), drivertest.IDOf(free)))
	onlyTheFree(answers(t, d.Finish, driver.Ending{Run: locked, Opened: true}, driver.Ending{Run: free, Opened: true}))
	onlyTheFree(answers(t, d.Release, driver.Release{Run: locked}, driver.Release{Run: free}))
}

func TestOnlyFollowedStreamsNotify(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	server.Exec(t, "CREATE SCHEMA other")
	d, other := newDriver(t, server.URL(), Options{}), newDriver(t, server.URL(), Options{Schema: "other"})
	l, err := d.Listen(t.Context(), "")
	require.NoError(t, err)
	defer l.Close()
	assert.Zero(t, count(t, d, "pg_stat_activity, stitch_schema WHERE strpos(query, channel) > 0"), "the channel is a secret")
	heard := func() (ids []string) {
		require.NoError(t, l.Ping(t.Context()))
		for {
			notices, err := l.Receive(t.Context())
			require.NoError(t, err)
			if notices[0].Kind == driver.Pong {
				return ids
			}
			ids = append(ids, column(notices, func(n driver.Notice) string { return n.Topic.ID })...)
		}
	}

	runs := open(t, d, driver.MaxBatch) // their ids do not fit in one notification
	answers(t, d.Append, column(runs, func(r *driver.Run) driver.Addition { return addition(r, 0, 1) })...)
	answers(t, other.Stop, drivertest.IDOf(open(t, other, 1)[0]))
	assert.Empty(t, heard())

	answers(t, d.Read, column(runs[1:], func(r *driver.Run) driver.Query { return driver.Query{ID: r.ID, Follow: true} })...)
	answers(t, d.Append, column(runs, func(r *driver.Run) driver.Addition { return addition(r, 1, 1) })...)
	assert.ElementsMatch(t, column(runs[1:], func(r *driver.Run) string { return r.ID }), heard())
}

func TestANotificationBringsEntriesThatAreSmall(t *testing.T) {
	t.Parallel()
	d := newDriver(t, dbtest.StartPostgres(t).URL(), Options{})
	l, err := d.Listen(t.Context(), "")
	require.NoError(t, err)
	defer l.Close()
	runs := open(t, d, driver.MaxBatch)
	answers(t, d.Read, column(runs, func(r *driver.Run) driver.Query { return driver.Query{ID: r.ID, Follow: true} })...)

	var additions []driver.Addition
	var want, heard []driver.Notice
	for i, run := range runs {
		data := make([]byte, 1+i*7%1700)
		rand.Read(data)
		a := driver.Addition{Run: run, Entries: []driver.Entry{{End: 1, Data: []byte("a b=")}, {End: 2, Data: data}}}
		notice := driver.Notice{Topic: driver.Topic{ID: run.ID}, Token: run.Token, Entries: a.Entries}
		if i%10 == 0 {
			a, notice = addition(run, 0, 4000), driver.Notice{Topic: notice.Topic}
		}
		additions, want = append(additions, a), append(want, notice)
	}
	answers(t, d.Append, additions...)
	for len(heard) < len(want) {
		notices, err := l.Receive(t.Context())
		require.NoError(t, err)
		heard = append(heard, notices...)
	}
	assert.ElementsMatch(t, want, heard)
}

func TestSweepTakesBoundedSteps(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	d := newDriver(t, server.URL(), Options{})
	runs := open(t, d, 4)
	kept, long, large, named := runs[0], runs[1], runs[2], runs[3]
	answers(t, d.Append, addition(kept, 0, 1), addition(named, 0, 1))
	for n := range int64(5) {
		answers(t, d.Append, addition(large, n, 9<<20))
	}
	server.Exec(t, `INSERT INTO stitch_chunks SELECT number, generate_series(1, 9000), 1, '' FROM stitch_streams WHERE id = '`+long.ID+`'`)
	open(t, d, 500)
	server.Exec(t, `UPDATE stitch_streams SET sweep_at = now() - interval '1 minute';
		UPDATE stitch_streams SET finished = true, running_until = sweep_at, kept_until = sweep_at WHERE id <> '`+kept.ID+`';
		UPDATE stitch_streams SET named_until = kept_until WHERE id <> '`+named.ID+`'`)

	for more := true; more; {
		streams, chunks, largeChunks := count(t, d, "stitch_streams"), count(t, d, "stitch_chunks"), count(t, d, "stitch_chunks WHERE size > 1")
		var err error
		more, err = d.Sweep(t.Context())
		require.NoError(t, err)
		assert.LessOrEqual(t, streams-count(t, d, "stitch_streams"), 500)
		assert.LessOrEqual(t, chunks-count(t, d, "stitch_chunks"), 4000)
		assert.LessOrEqual(t, largeChunks-count(t, d, "stitch_chunks WHERE size > 1"), 2)
	}
	assert.Equal(t, 2, count(t, d, "stitch_streams"))
	assert.Len(t, answers(t, d.Read, driver.Query{ID: kept.ID, MaxBytes: 1})[0].Entries, 1)
	assert.Equal(t, []string{named.ID}, answers(t, d.Find, driver.Lookup{Kind: driver.RunsNamed, Digest: named.Name})[0])
	assert.Zero(t, count(t, d, "stitch_chunks WHERE stream NOT IN (SELECT number FROM stitch_streams)"))
}

// Prepared statements keep the plans that they got while the tables were empty.
func TestPlansSuitLargeTables(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t, "autovacuum=off")
	server.Exec(t, SQL(Options{}))
	server.Exec(t, "VACUUM ANALYZE stitch_streams, stitch_chunks")
	s := newStore(t, server.URL()+"&pool_max_conns=1", Options{})
	require.NoError(t, s.engine.Trial(t.Context()))
	server.Exec(t, `INSERT INTO stitch_streams (id, token, owner, request, key, name, bare, grace, finished, running_until, named_until, kept_until, sweep_at)
		SELECT n, n, n, n, n, n, false, false, true, 'infinity', 'infinity', 'infinity', 'infinity' FROM generate_series(1, 5000) n;
		INSERT INTO stitch_chunks SELECT number, 9, 0, '' FROM stitch_streams WHERE token = id`)
	require.NoError(t, s.engine.Trial(t.Context()))
	s.Close()
	s.db.conns.Close() // a session reports its counts as it ends

	d := newDriver(t, server.URL(), Options{})
	require.Eventually(t, func() bool {
		return count(t, d, "pg_stat_user_tables WHERE relname = 'stitch_chunks' AND n_tup_ins = 5002") == 1
	}, time.Minute, 10*time.Millisecond)
	assert.Zero(t, count(t, d, "pg_stat_user_indexes WHERE idx_tup_read > 1000"))
	assert.Zero(t, count(t, d, "pg_stat_user_tables WHERE seq_tup_read > 6000"), "the INSERT above read each stream once")
}

func TestAStandbyGivesNoAnswer(t *testing.T) {
	t.Parallel()
	pair := dbtest.StartPostgresPair(t)
	run := open(t, newDriver(t, pair.Primary().URL(), Options{}), 1)[0]
	standby := newDriver(t, pair.Standby().URL(), Options{})
	err := standby.Read(t.Context(), []driver.Query{{ID: run.ID}}, func(int, driver.Stream, error) { t.Error("it answered") })
	require.ErrorIs(t, err, errStandby)
	_, err = newStore(t, pair.Standby().URL(), Options{}).Check(t.Context())
	require.ErrorContains(t, err, "needs the primary")

	both := newDriver(t, dbtest.PostgresURL(pair.Standby().Addr, pair.Primary().Addr), Options{})
	assert.NoError(t, both.Ping(t.Context()))
}

func TestReadersAreServedWhileNothingCanBeWritten(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	run := open(t, newDriver(t, server.URL(), Options{}), 1)[0]
	readOnly := newDriver(t, server.URL()+"&default_transaction_read_only=on", Options{})
	assert.Equal(t, store.Running, answers(t, readOnly.Read, driver.Query{ID: run.ID, Reader: true})[0].State)
	assert.Error(t, readOnly.Begin(t.Context(), []*driver.Run{newRun()}, nil))
}

func TestABeginThatIsStuckHoldsUpNoStream(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	d := newDriver(t, server.URL()+"&pool_max_conns=1", Options{})
	run := open(t, d, 1)[0]
	tx, err := dbtest.PostgresPool(t, server.URL()).Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	_, err = tx.Exec(t.Context(), d.statement("begin_lock").sql)
	require.NoError(t, err)

	require.ErrorContains(t, d.Begin(t.Context(), []*driver.Run{newRun()}, nil), "lock timeout")
	assert.Len(t, answers(t, d.Append, addition(run, 0, 1)), 1)
	assert.Len(t, answers(t, d.Stop, drivertest.IDOf(run)), 1)
	assert.EqualValues(t, 1, d.conns.Stat().NewConnsCount(), "connecting again would add to the load")
}
