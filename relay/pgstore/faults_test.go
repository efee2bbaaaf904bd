package pgstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/drivertest"
)

func await(t *testing.T, done func() bool) {
	t.Helper()
	require.Eventually(t, done, time.Minute, 5*time.Millisecond)
}

// A faultyConn lets a test decide what each write sends. The rest is lost with no error.
type faultyConn struct {
	net.Conn
	send func(net.Conn, []byte) []byte
}

func (c faultyConn) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(c.send(c.Conn, p))
	return len(p), err
}

func faultyDriver(t *testing.T, url string, send func(net.Conn, []byte) []byte) postgres {
	config, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return faultyConn{conn, send}, err
	}
	return driverOn(t, config, Options{})
}

// countQuestions counts the answers that a driver's watchdog gets.
func countQuestions(d postgres) *atomic.Int64 {
	var asked atomic.Int64
	d.watchdog.ended = func(ctx context.Context, locks []int64) ([]int64, error) {
		defer asked.Add(1)
		return d.ended(ctx, locks)
	}
	return &asked
}

// keepSending sends an item again and again, each time with little patience, as the engine does. It returns how to stop that.
func keepSending[In, Out any](t *testing.T, method func(context.Context, []In, driver.Answer[Out]) error, item func() In, answer driver.Answer[Out]) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var sending sync.WaitGroup
	sending.Go(func() {
		for ctx.Err() == nil {
			trip, cancel := context.WithTimeout(ctx, 30*time.Millisecond)
			sending.Go(func() { _ = method(trip, []In{item()}, answer) })
			<-trip.Done()
			cancel()
		}
	})
	return func() {
		cancel()
		sending.Wait()
	}
}

func TestAStallTakesNoMoreConnections(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	admin := newDriver(t, server.URL(), Options{})
	run := open(t, admin, 1)[0]
	// Like a process that waits for the log, this one takes no cancel.
	server.Exec(t, `CREATE TABLE stalled AS SELECT;
		CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			WHILE EXISTS (TABLE stalled) LOOP
				BEGIN PERFORM pg_sleep(0.1); EXCEPTION WHEN query_canceled THEN END;
			END LOOP;
			RETURN NULL;
		END $$;
		CREATE TRIGGER stall BEFORE INSERT ON stitch_chunks FOR EACH ROW EXECUTE FUNCTION stall()`)
	application := dbtest.PostgresPool(t, server.URL()+"&pool_max_conns=30&application_name=relay")
	d := driverOn(t, application.Config(), Options{})
	asked := countQuestions(d)

	var stored atomic.Bool
	stop := keepSending(t, d.Append, func() driver.Addition { return addition(run, 0, 1) }, func(int, driver.Added, error) { stored.Store(true) })
	await(t, func() bool { return count(t, admin, "pg_stat_activity WHERE wait_event = 'PgSleep'") >= maxConns })
	since := asked.Load()
	await(t, func() bool { return asked.Load() > since+3 })
	assert.Equal(t, maxConns+1, count(t, admin, "pg_stat_activity WHERE application_name = 'relay'"))
	assert.Zero(t, application.Stat().TotalConns())
	assert.False(t, stored.Load())

	server.Exec(t, "DELETE FROM stalled")
	await(t, stored.Load)
	stop()
}

func TestAConnectionThatLeadsNowhereIsCut(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	var latest, lost atomic.Value
	d := faultyDriver(t, server.URL()+"&pool_max_conns=1", func(conn net.Conn, p []byte) []byte {
		if lost.Load() == conn {
			return nil
		}
		latest.Store(conn)
		return p
	})
	require.NoError(t, d.Ping(t.Context()))
	lost.Store(latest.Load())
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.Error(t, d.Ping(ctx))
	assert.NoError(t, d.Ping(t.Context()))
}

// The batch is cut after each of its messages, and before its last byte.
func TestAnInstanceThatVanishesInMidBatchHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	url := server.StartPgBouncer(t).URL()
	admin, other := newDriver(t, server.URL(), Options{}), newDriver(t, url, Options{})
	shared := open(t, other, 1)[0]
	inTransaction := func() int {
		return count(t, admin, "pg_stat_activity WHERE wait_event = 'ClientRead' AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')")
	}
	for file, send := range map[string]func(context.Context, postgres){
		"begin_lock": func(ctx context.Context, d postgres) { _ = d.Begin(ctx, []*driver.Run{newRun()}, nil) },
		"note": func(ctx context.Context, d postgres) {
			_ = d.Read(ctx, []driver.Query{{ID: shared.ID, Reader: true}}, nil)
		},
		"write": func(ctx context.Context, d postgres) { _ = d.Ping(ctx) },
	} {
		for which, more := 0, true; more; which++ {
			var vanished atomic.Bool
			d := faultyDriver(t, url, func(_ net.Conn, p []byte) []byte {
				if !bytes.Contains(p, []byte(admin.statement(file).sql)) {
					return p
				}
				cuts := cutsOf(p, bytes.Index(p, []byte(admin.statement("settings").sql)))
				more = which < len(cuts)-1
				vanished.Store(true)
				return p[:cuts[which]]
			})
			ctx, cancel := context.WithCancel(t.Context())
			var sending sync.WaitGroup
			sending.Go(func() { send(ctx, d) })
			await(t, func() bool { return vanished.Load() && inTransaction() == 1 })

			assert.Len(t, answers(t, other.Begin, newRun()), 1, "%s, cut %d", file, which)
			assert.Len(t, answers(t, other.Renew, driver.Renewal{Run: shared}), 1, "%s, cut %d", file, which)
			d.close()
			cancel()
			sending.Wait()
			await(t, func() bool { return inTransaction() == 0 })
		}
	}
}

// cutsOf returns the places beyond from at which a message of a batch ends, and the one before its last byte.
func cutsOf(batch []byte, from int) (cuts []int) {
	for end := 0; end < len(batch); end += 1 + int(binary.BigEndian.Uint32(batch[end+1:])) {
		if end > from {
			cuts = append(cuts, end)
		}
	}
	return append(cuts, len(batch)-1)
}

func TestNoEndIsShownThatTheStandbyLacks(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	reader := newDriver(t, server.URL(), Options{})
	run := open(t, reader, 1)[0]
	var senders sync.Map
	d := faultyDriver(t, server.URL(), func(conn net.Conn, p []byte) []byte {
		senders.Store(conn, nil)
		return p
	})
	asked := countQuestions(d)
	setStandby := func(name string) {
		server.Exec(t, "ALTER SYSTEM SET synchronous_standby_names = '"+name+"'")
		server.Exec(t, "SELECT pg_reload_conf()")
	}
	waiting := func() int { return count(t, reader, "pg_stat_activity WHERE wait_event = 'SyncRep'") }
	setStandby("away")
	var probing sync.WaitGroup
	defer probing.Wait()
	defer setStandby("")
	var inForce atomic.Bool
	probing.Go(func() { // a probe waits as writes do
		for answered := true; answered && !inForce.Load(); {
			answered = assert.NoError(t, reader.Ping(t.Context()))
		}
	})
	await(t, func() bool { return waiting() == 1 })
	inForce.Store(true)

	var (
		answered atomic.Bool
		sent     atomic.Int64
	)
	stop := keepSending(t, d.Finish, func() driver.Ending {
		sent.Add(1)
		return driver.Ending{Run: run, Opened: true, Complete: true}
	}, func(int, driver.Finished, error) { answered.Store(true) })
	await(t, func() bool { return waiting() == 2 && asked.Load() > 2 })
	senders.Range(func(conn, _ any) bool { // pgx would now cancel the wait
		conn.(net.Conn).Close()
		return true
	})
	since := sent.Load()
	await(t, func() bool { return sent.Load() > since+10 })
	assert.Equal(t, 2, waiting())
	assert.Equal(t, store.Running, answers(t, reader.Read, driver.Query{ID: run.ID})[0].State)
	assert.False(t, answered.Load())

	setStandby("")
	await(t, answered.Load)
	stop()
	assert.Equal(t, store.Complete, answers(t, reader.Read, driver.Query{ID: run.ID})[0].State)
}

func TestItFollowsAPrimaryThatIsFenced(t *testing.T) {
	t.Parallel()
	old, next := dbtest.StartPostgres(t), dbtest.StartPostgres(t)
	alone, both := newDriver(t, old.URL(), Options{}), newDriver(t, dbtest.PostgresURL(old.Addr, next.Addr), Options{})
	run := open(t, both, 1)[0]
	require.NoError(t, alone.Ping(t.Context()))
	next.Exec(t, SQL(Options{}))

	old.Exec(t, "ALTER SYSTEM SET default_transaction_read_only = on")
	old.Exec(t, "SELECT pg_reload_conf()")
	await(t, func() bool { return codeOf(alone.Ping(t.Context())) == readOnly })
	await(t, func() bool { // each session learns of the change by itself
		return both.Read(t.Context(), []driver.Query{{ID: run.ID}}, func(int, driver.Stream, error) {}) != nil
	})
	require.NoError(t, both.Ping(t.Context()))
	open(t, both, 2)
	assert.Equal(t, 2, count(t, newDriver(t, next.URL(), Options{}), "stitch_streams"))
}

func TestAStreamThatLostChunksIsPartial(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	d := newDriver(t, server.URL(), Options{})
	empty := open(t, d, 1)[0]
	answers(t, d.Finish, driver.Ending{Run: empty, Opened: true, Complete: true})
	for loss, left := range map[string]int64{
		"TRUNCATE stitch_chunks":                       0,
		"DELETE FROM stitch_chunks WHERE position = 1": 0,
		"DELETE FROM stitch_chunks WHERE position = 2": 1,
		"DELETE FROM stitch_chunks WHERE position = 3": 2,
	} {
		run := open(t, d, 1)[0]
		for n := range int64(3) {
			answers(t, d.Append, addition(run, n, 1))
		}
		answers(t, d.Read, driver.Query{ID: run.ID, Resumed: true})
		finished := answers(t, d.Finish, driver.Ending{Run: run, Opened: true, Complete: true, Position: 3})[0]
		require.Equal(t, driver.Finished{Progress: store.Progress{State: store.Complete, Count: 3}, Resumes: 1}, finished)
		server.Exec(t, loss)
		s := answers(t, d.Read, driver.Query{ID: run.ID, MaxBytes: 100})[0]
		assert.Equal(t, store.Progress{State: store.Partial, Count: left}, s.Progress, loss)
		assert.Len(t, s.Entries, int(left), loss)
	}
	assert.Equal(t, store.Complete, answers(t, d.Read, driver.Query{ID: empty.ID})[0].State)
}

func TestAFullDiskRefusesWritesAndIsSwept(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t, "autovacuum=off")
	d := newDriver(t, server.URL(), Options{})
	runs := open(t, d, 3)
	run, ending, expired := runs[0], runs[1], runs[2]
	answers(t, d.Append, addition(expired, 0, 1))
	answers(t, d.Finish, driver.Ending{Run: expired, Opened: true, Position: 1})
	answers(t, d.Release, driver.Release{Run: expired})
	server.Exec(t, `UPDATE stitch_streams SET kept_until = now() - interval '1 minute', sweep_at = now() - interval '1 minute' WHERE finished;
		CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
		CREATE TRIGGER no_room BEFORE INSERT ON stitch_streams EXECUTE FUNCTION no_room();
		CREATE TRIGGER no_room BEFORE INSERT ON stitch_chunks EXECUTE FUNCTION no_room()`)
	var begun, added error
	require.NoError(t, d.Begin(t.Context(), []*driver.Run{newRun()}, func(_ int, _ string, err error) { begun = err }))
	require.NoError(t, d.Append(t.Context(), []driver.Addition{addition(run, 0, 1)}, func(_ int, _ driver.Added, err error) { added = err }))
	require.ErrorIs(t, begun, store.ErrFull)
	require.ErrorIs(t, added, store.ErrFull)
	last := driver.Ending{Run: ending, Opened: true, Complete: true, Position: 1, Last: new(addition(ending, 0, 1))}
	assert.Equal(t, store.Partial, answers(t, d.Finish, last)[0].State)

	server.Exec(t, "CREATE TRIGGER no_room_at_all BEFORE UPDATE ON stitch_streams EXECUTE FUNCTION no_room()")
	for more := true; more; {
		var err error
		more, err = d.Sweep(t.Context())
		require.NoError(t, err)
	}
	assert.Equal(t, 2, count(t, d, "stitch_streams"))
	assert.Zero(t, count(t, d, "stitch_chunks"))
	assert.Equal(t, 1, count(t, d, "pg_relation_size('stitch_chunks') AS size WHERE size = 0"), "the disk has the space back")
}

// Release 5c53ce8 ends a lease at a stop with no trace of when, and its producer then finishes the run.
func TestOnlyAStopOfKnownAgeLeavesARunLost(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	d := newDriver(t, server.URL(), Options{})
	d.lostAfter = time.Minute
	runs := open(t, d, 3)
	server.Exec(t, "UPDATE stitch_streams SET read_at = now() - interval '1 hour'")
	answers(t, d.Stop, drivertest.IDOf(runs[0]), drivertest.IDOf(runs[1]))
	server.Exec(t, `UPDATE stitch_streams SET read_at = now() - interval '1 hour' WHERE id = '`+runs[0].ID+`';
		UPDATE stitch_streams SET stopped = true, running_until = '-infinity' WHERE id = '`+runs[2].ID+`'`)
	lost, err := d.Lost(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []driver.RunID{drivertest.IDOf(runs[0])}, lost)
}
