// Package engine makes a store of a database's driver. It has the batches,
// back-pressure, leases and retries, and serves this process's readers.
//
// The way of an event through it is:
//
//	producer → admission → outbox → lane → database → view, for readers in this process
//	                                                → notices → view, for readers in another
package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// Lease is how long a stream outlives its producer's last sign of life. It covers
// the time between renewals, an outage of 10 s, and finding the new master.
const Lease = 20 * time.Second

const (
	// closeWait is how long Close waits for the ends of runs to be stored, and again for its goroutines.
	closeWait  = 250 * time.Millisecond
	sweepEvery = time.Second
)

// An Engine is a store.Backend.
type Engine struct {
	driver  driver.Driver
	lease   time.Duration
	db      *database
	notices *notices
	views   *views

	pending atomic.Int64 // bytes of events that are not stored yet
	runs    atomic.Int64 // that the database has still to be told the last of
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
}

// New starts an engine. Tests give it a shorter lease than Lease.
func New(d driver.Driver, lease time.Duration) *Engine {
	e := &Engine{driver: d, lease: lease}
	h := new(health)
	h.open, e.cancel = context.WithCancelCause(context.Background())
	e.db = newDatabase(d, h)
	e.notices = newNotices(d, h)
	e.views = &views{db: e.db, notices: e.notices, byID: map[string]*view{}}
	e.workers.Go(e.notices.run)
	e.workers.Go(e.sweep)
	return e
}

// Close ends the engine's goroutines and connections, within half a second even if the database does not answer.
func (e *Engine) Close() {
	for deadline := time.Now().Add(closeWait); e.runs.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	e.cancel(errClosed)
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

func (e *Engine) sweep() {
	for sleep(e.db.open, sweepEvery) {
		for more := true; more && e.db.open.Err() == nil; {
			ctx, cancel := context.WithTimeout(e.db.open, store.Patience)
			var err error
			more, err = e.driver.Sweep(ctx)
			cancel()
			if err != nil {
				e.db.noteFailure(err)
				break
			}
		}
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Begin implements store.Backend.
func (e *Engine) Begin(ctx context.Context, run store.Run) (store.Producer, string, error) {
	if e.pending.Load() > maxPending {
		takenBy, err := e.joinOnly(ctx, run)
		return nil, takenBy, err
	}
	claim := &driver.Run{Run: run, Token: rand.Text(), Lease: e.lease}
	began := time.Now()
	takenBy, err := e.register(ctx, claim)
	if err != nil || takenBy != "" {
		return nil, takenBy, err
	}
	return streamProducer{e.produce(claim, began), stream{e, run.ID}}, "", nil
}

// joinOnly is Begin while too many events wait: a request that only joins a run adds none.
func (e *Engine) joinOnly(ctx context.Context, run store.Run) (takenBy string, err error) {
	err = store.ErrGone
	if run.Key != "" {
		takenBy, err = e.FindKey(ctx, run.Key)
	}
	if errors.Is(err, store.ErrGone) {
		takenBy = run.ID
		_, err = e.db.describe(ctx, run.ID)
	}
	if err != nil {
		return "", store.ErrFull
	}
	return takenBy, nil
}

// register sends a Begin, and undoes it if its caller does not learn that it succeeded.
func (e *Engine) register(ctx context.Context, run *driver.Run) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	var (
		takenBy string
		err     error
		settled atomic.Bool // by the answer, or by the caller who leaves
	)
	answered := make(chan struct{})
	c := &call[*driver.Run, string]{ctx: ctx, in: run}
	c.done = func(id string, failure error) {
		takenBy, err = id, failure
		callerLeft := settled.Swap(true)
		close(answered)
		if c.unsure || (callerLeft && failure == nil && id == "") {
			e.undo(run)
		}
	}
	e.db.begins.start(c)
	if gaveUp := e.db.await(ctx, answered); gaveUp != nil && !settled.Swap(true) {
		return "", gaveUp
	}
	return takenBy, err
}

// undo is sent twice: a database that was frozen may come to the first before it comes to the Begin.
func (e *Engine) undo(run *driver.Run) {
	e.runs.Add(1)
	go func() {
		undo := driver.Ending{Run: run, Undo: true}
		_, _ = e.db.endings.do(e.db.open, undo, 0) // at worst what it took lapses
		e.runs.Add(-1)
		if sleep(e.db.open, briefWait) {
			_, _ = e.db.endings.do(e.db.open, undo, 0)
		}
	}()
}

// produce starts the producer of a run, whose lease is no older than began.
func (e *Engine) produce(run *driver.Run, began time.Time) *producer {
	p := newProducer(e.db, run, &e.pending, began)
	stops := driver.Topic{ID: run.ID, Stops: true}
	e.views.attach(p)
	subscription := e.notices.subscribe(stops, p)
	e.runs.Add(1)
	go func() {
		defer e.runs.Add(-1)
		k := keeper{p}
		err := k.keepRun()
		e.notices.unsubscribe(subscription)
		e.views.detach(p)
		p.finishing.answer(err)
		if run.Name != "" {
			p.releasing.answer(k.keepName())
		}
	}()
	return p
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
	return e.db.lookups.do(ctx, driver.Lookup{Kind: driver.RunsNamed, Digest: name}, 0)
}

// LastOpened implements store.Backend.
func (e *Engine) LastOpened(ctx context.Context, name string) (string, error) {
	id, err := e.db.findOne(ctx, driver.LastOpened, name)
	if err == nil {
		_, err = e.db.reads.do(ctx, driver.Query{ID: id}, 0)
	}
	if err != nil {
		return "", err
	}
	return id, nil
}

// Describe implements store.Backend. It asks the database, which is the first to know of a stop by another process.
func (e *Engine) Describe(ctx context.Context, id string) (store.Info, error) {
	p := e.views.producer(id)
	if p == nil {
		return e.db.describe(ctx, id)
	}
	ctx, cancel := untilEither(ctx, p.cutOff)
	defer cancel()
	info, err := e.db.describe(ctx, id)
	if p.cutOff.Err() == nil {
		return info, err
	}
	info = p.info()
	if info.Header == nil && !info.Stopped {
		return store.Info{}, store.ErrGone
	}
	return info, nil
}

// Read implements store.Backend.
func (e *Engine) Read(ctx context.Context, id string, after int64) (store.Page, error) {
	v := e.views.find(id)
	if v == nil {
		return e.db.read(ctx, id, after, true)
	}
	page, p, ok := v.page(after)
	switch {
	case ok:
		return page, nil
	case p == nil:
		return e.db.read(ctx, id, after, false)
	}
	ctx, cancel := untilEither(ctx, p.cutOff)
	defer cancel()
	page, err := e.db.read(ctx, id, after, false)
	if p.cutOff.Err() != nil {
		return store.Page{Progress: p.info().Progress}, nil
	}
	return page, err
}

// Watch implements store.Backend.
func (e *Engine) Watch(id string) (<-chan struct{}, func()) { return e.views.watch(id) }

// NoteReader implements store.Backend.
func (e *Engine) NoteReader(id string) {
	if p := e.views.producer(id); p != nil {
		p.noteReader()
	} else {
		e.db.note(driver.Query{ID: id, Reader: true})
	}
}

// NoteResume implements store.Backend.
func (e *Engine) NoteResume(id string) {
	if p := e.views.producer(id); p != nil {
		p.resumes.Add(1)
	} else {
		e.db.note(driver.Query{ID: id, Resumed: true})
	}
}

// Stop implements store.Backend.
func (e *Engine) Stop(ctx context.Context, id string) error {
	p := e.views.producer(id)
	s, err := e.db.reads.do(ctx, driver.Query{ID: id}, 0)
	if errors.Is(err, store.ErrGone) {
		return nil
	}
	if err != nil {
		return err
	}
	wasRunning, err := e.db.stops.do(ctx, driver.RunID{ID: id, Token: s.Token, Owner: s.Owner}, 0)
	if p != nil && wasRunning {
		p.noteStop()
	}
	return err
}

// Ping implements store.Backend.
func (e *Engine) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	var err error
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		err = e.driver.Ping(ctx)
	}()
	if gaveUp := e.db.await(ctx, answered); gaveUp != nil {
		return gaveUp
	}
	return err
}

// Stats implements store.Backend.
func (e *Engine) Stats() store.Stats {
	return store.Stats{Bytes: e.pending.Load(), Limit: maxPending, Failures: e.db.failures.Load()}
}

// untilEither returns a context that ends with ctx or with other.
func untilEither(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
