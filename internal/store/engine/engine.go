// Package engine makes a store of a database's driver. It has the batches,
// back-pressure, leases and retries, and serves this process's readers.
//
// The ways of an event through it are:
//
//	producer → outbox → localStream, for readers in this process, at once
//	                  → batcher → database → notices → tailCache → remoteStream, for readers in another
package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/batch"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/store/notices"
)

// Lease is how long a stream outlives its producer's last sign of life. It covers
// the time between renewals, an outage of 10 s, and finding the new master.
const Lease = 20 * time.Second

const (
	// closeWait is how long Close waits for the ends of runs to be stored, and again for its goroutines.
	closeWait = 250 * time.Millisecond
	// listenAfter is when a run begins to listen for stops by other processes. One that is over sooner saves three trips.
	listenAfter = 50 * time.Millisecond
)

// An Engine is a store.Backend.
type Engine struct {
	driver     driver.Driver
	lease      time.Duration
	db         *database
	notices    *notices.Hub
	caches     *tailCaches
	large      *largeEvents
	janitor    *janitor
	earlyStops store.EarlyStops // bounds those that this process stores

	streams sync.Map // this process's *localStream by id, until the run's end is stored
	leases  sync.Map // its keys are each *lease that is renewed

	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
}

// New starts an engine. Tests give its leases a shorter term than Lease.
func New(d driver.Driver, term time.Duration) *Engine {
	e := &Engine{driver: d, lease: term}
	h := new(batch.Health)
	h.Open, e.cancel = context.WithCancelCause(context.Background())
	e.db = newDatabase(d, h)
	e.notices = notices.New(h.Open, d, h.NoteFailure)
	e.caches = &tailCaches{db: e.db, notices: e.notices, byRun: map[driver.RunID]*tailCache{}}
	e.large = &largeEvents{db: e.db, held: map[largeKey]*heldEvent{}}
	e.janitor = &janitor{driver: d, db: e.db, warnings: rate.Sometimes{Interval: warnEvery}}
	e.workers.Go(func() { batchEvery(e, term/5, e.db.renewals, (*lease).renewal) })
	e.workers.Go(func() {
		batchEvery(e, flushEvery, e.db.appends, func(l *lease) *appendCall { return l.outbox.takeForBatch() })
	})
	e.workers.Go(e.notices.Run)
	e.workers.Go(func() { e.janitor.repeat(sweepEvery, "deleting expired streams", d.Sweep) })
	e.workers.Go(func() { e.janitor.repeat(lostEvery, "looking for the runs of dead instances", e.janitor.reportLost) })
	return e
}

// Close ends the engine's goroutines and connections, within half a second even if the database does not answer.
func (e *Engine) Close() {
	for deadline := time.Now().Add(closeWait); e.isProducing() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	e.cancel(errors.New("the store is closed"))
	done := make(chan struct{})
	go func() {
		e.workers.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(closeWait): // one is inside the driver, until its timeout
	}
}

func (e *Engine) isProducing() bool {
	for range e.streams.Range {
		return true
	}
	return false
}

// batchEvery sends one batch for all runs at each interval, until the engine is closed. A run with nothing to send has a nil call.
func batchEvery[In, Out any](e *Engine, interval time.Duration, to *batch.Batcher[In, Out], callOf func(*lease) *batch.Call[In, Out]) {
	for sleep(e.db.Open, interval) {
		var calls []*batch.Call[In, Out]
		for l := range e.leases.Range {
			if c := callOf(l.(*lease)); c != nil {
				calls = append(calls, c)
			}
		}
		to.Start(calls...)
	}
}

func (e *Engine) newRun(run store.Run) *driver.Run {
	return &driver.Run{Run: run, Token: newToken(run.Mark), Lease: e.lease}
}

// Begin implements store.Backend.
func (e *Engine) Begin(ctx context.Context, spec store.Run) (store.Producer, string, error) {
	run, began := e.newRun(spec), time.Now()
	full := e.db.pending.Load() > maxPending
	if full {
		run.MaxPerOwner = 0 // so it can only join an earlier run, which adds no events
	}
	takenBy, repeated, err := e.db.begin(ctx, run)
	if full && errors.Is(err, store.ErrOwnerLimit) {
		err = store.ErrFull
	}
	if err != nil || takenBy != "" {
		return nil, takenBy, err
	}
	p := e.produce(run, began, repeated)
	if run.Chosen && e.stoppedEarly(ctx, p.lease) {
		_ = p.Finish(ctx, false) // both go on by themselves if the database is slow
		_ = p.Release(ctx)
		return nil, "", store.ErrStopped
	}
	return p, "", nil
}

// produce starts the producer of a run, whose lease is no older than began.
func (e *Engine) produce(run *driver.Run, began time.Time, beginRepeated bool) *producer {
	l := newLease(e.db, run, began)
	p := &producer{
		db: e.db, run: run, outbox: l.outbox, lease: l, beginRepeated: beginRepeated,
		stream: &localStream{large: e.large, run: idOf(run), lease: l, outbox: l.outbox},
		ended:  make(chan struct{}), cutOff: make(chan struct{}), endRenewals: func() { e.leases.Delete(l) },
	}
	e.leases.Store(l, nil)
	e.streams.Store(run.ID, p.stream)
	listen := time.AfterFunc(listenAfter, func() {
		l.outbox.flush() // a follower may have come unheard, and the answer to the next addition will tell
		e.notices.Subscribe(l.alive, driver.Topic{ID: run.ID, Stops: true}, l)
	})
	go func() {
		p.awaitEnd()
		listen.Stop()
		e.streams.CompareAndDelete(run.ID, p.stream)
		if run.Name == "" {
			p.endRenewals()
		}
		close(p.ended)
	}()
	return p
}

// Find implements store.Backend. For a run of this process it asks the database only
// briefly, since that is the first to know of a stop by another process.
func (e *Engine) Find(ctx context.Context, id string) (store.Stream, store.Info, error) {
	found, _ := e.streams.Load(id)
	local, _ := found.(*localStream)
	asking := ctx
	if local != nil {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(ctx, briefWait)
		defer cancel()
	}
	run, info, err := e.db.find(asking, id)
	switch {
	case local != nil && (run == local.run || (err != nil && !errors.Is(err, store.ErrGone))):
		if info.Stopped {
			local.lease.noteStop()
		}
		info, err = local.Describe(ctx)
		return local, info, err
	case err != nil:
		return nil, store.Info{}, err
	}
	return &remoteStream{db: e.db, large: e.large, caches: e.caches, run: run, ended: info.State != store.Running}, info, nil
}

// FindKey implements store.Backend.
func (e *Engine) FindKey(ctx context.Context, key string) (string, error) {
	return e.db.findOne(ctx, driver.FindKey, key)
}

// FindName implements store.Backend.
func (e *Engine) FindName(ctx context.Context, name string) (string, error) {
	return e.db.findOne(ctx, driver.FindName, name)
}

// RunsNamed implements store.Backend.
func (e *Engine) RunsNamed(ctx context.Context, name string) ([]string, error) {
	return e.db.lookups.Do(ctx, driver.Lookup{Kind: driver.RunsNamed, Digest: name}, 0)
}

// LastOpened implements store.Backend.
func (e *Engine) LastOpened(ctx context.Context, name string) (string, error) {
	id, err := e.db.findOne(ctx, driver.LastOpened, name)
	if err == nil {
		_, err = e.db.reads.Do(ctx, driver.Query{ID: id}, 0)
	}
	if err != nil {
		return "", err
	}
	return id, nil
}

// Observe implements store.Backend.
func (e *Engine) Observe(o store.Observer) (cancel func()) { return e.janitor.observe(o) }

// Ping implements store.Backend.
func (e *Engine) Ping(ctx context.Context) error { return e.db.detached(ctx, e.driver.Ping) }

// Stats implements store.Backend.
func (e *Engine) Stats() store.Stats {
	return store.Stats{Bytes: e.db.pending.Load(), Limit: maxPending, Failures: e.db.Failures.Load()}
}
