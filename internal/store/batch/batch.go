// Package batch sends calls to a store's driver in batches, and again until they are answered.
package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// batchBytes closes a batch. It is large, since a busy process hears of each
	// answer late, so that a second trip costs far more than its time in the database.
	batchBytes = 4 << 20

	// A batch waits for the one before it, but only this long: the database may be
	// far away, or one shard may be frozen. The wait doubles with each trip that is out.
	minOverlapWait = 4 * time.Millisecond
	maxOverlapWait = 128 * time.Millisecond

	// AnswerWait is when a trip is given up, plus the time that its bytes take at slowestLink.
	AnswerWait  = 3 * time.Second
	slowestLink = 1 << 20 // bytes a second

	// The pause before a call is sent again doubles from the first of these to the second.
	minRetryWait = 20 * time.Millisecond
	maxRetryWait = 500 * time.Millisecond
)

var errBusy = errors.New("the database is busy with the stream")

// A Call is one item for the driver, from its first attempt to its answer.
type Call[In, Out any] struct {
	Ctx      context.Context // once it has ended, the call is sent no more
	In       In
	Size     int           // the bytes that it may carry, either way
	Patience time.Duration // for how long it is sent again; zero means store.Patience
	// Done is called once. It must not wait.
	Done func(Out, error)

	firstSent               time.Time
	retries                 int
	taken, unsure, answered atomic.Bool
}

// Unsure reports whether an attempt that got no answer may have taken effect, or may yet.
func (c *Call[In, Out]) Unsure() bool { return c.unsure.Load() }

func (c *Call[In, Out]) answer(out Out, err error) {
	if !c.answered.Swap(true) {
		c.Done(out, err)
	}
}

func (c *Call[In, Out]) giveUp(err error) {
	c.unsure.CompareAndSwap(false, c.taken.Load())
	var zero Out
	c.answer(zero, err)
}

// A Batcher takes calls to one method of the driver. A batch is whatever came while the
// last one was on its way, so a call on its own waits for nothing, and the cost of
// each falls as the load rises. Calls that got no answer are sent again in batches
// of their own, where they hold up no others.
type Batcher[In, Out any] struct {
	health *Health
	method func(context.Context, []In, driver.Answer[Out]) error
	// NewestFirst is for callers who soon give up. Served in order, a long queue would
	// send each call just before its deadline, and so serve none.
	NewestFirst bool
	// Window bounds the calls that are out at once, retries aside.
	Window int
	// Turns, if it is set, is shared with other batchers. Those that are Urgent go first.
	Turns  *Turns
	Urgent bool

	mu       sync.Mutex
	queue    []*Call[In, Out]
	starting bool           // a worker is about to take from the queue
	trips    int            // that are out
	out      int            // their calls
	newest   *trip[In, Out] // nil once it is back
	overlap  *time.Timer
	retries  []*Call[In, Out]
	retry    *time.Timer
	retryAt  time.Time
}

type trip[In, Out any] struct {
	calls []*Call[In, Out]
	taken int // from the queue, with those that are then not sent; none for a retry
	began time.Time
}

// New returns a batcher for one method.
func New[In, Out any](h *Health, method func(context.Context, []In, driver.Answer[Out]) error) *Batcher[In, Out] {
	b := &Batcher[In, Out]{health: h, method: method, Window: math.MaxInt}
	b.overlap = time.AfterFunc(0, func() { b.Start() })
	b.retry = time.AfterFunc(0, b.sendRetries)
	return b
}

// Do makes a call and waits for its answer, for store.Patience at most.
func (b *Batcher[In, Out]) Do(ctx context.Context, in In, size int) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	return b.Wait(&Call[In, Out]{Ctx: ctx, In: in, Size: size})
}

// Wait makes a call that has no Done, and waits for its answer or the end of its context.
func (b *Batcher[In, Out]) Wait(c *Call[In, Out]) (Out, error) {
	var (
		out Out
		err error
	)
	answered := make(chan struct{})
	c.Done = func(o Out, e error) {
		out, err = o, e
		close(answered)
	}
	b.Start(c)
	if gaveUp := b.health.Await(c.Ctx, answered); gaveUp != nil {
		c.giveUp(gaveUp)
		<-answered
	}
	return out, err
}

// Start makes calls, and does not wait.
func (b *Batcher[In, Out]) Start(calls ...*Call[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = append(b.queue, calls...)
	b.dispatch()
}

// dispatch starts a worker for the queue, if its time has come. It and takeBatch are called with the lock held.
func (b *Batcher[In, Out]) dispatch() {
	if b.starting || len(b.queue) == 0 || b.out >= b.Window {
		return
	}
	if b.newest != nil {
		wait := min(minOverlapWait<<min(b.trips-1, 16), maxOverlapWait)
		if wait -= time.Since(b.newest.began); wait > 0 {
			b.overlap.Reset(wait)
			return
		}
	}
	b.starting = true
	go b.work()
}

func (b *Batcher[In, Out]) takeBatch(queue *[]*Call[In, Out], most int) []*Call[In, Out] {
	calls := *queue
	count := 0
	for size := 0; count < min(len(calls), most, driver.MaxBatch) && size < batchBytes; count++ {
		if b.NewestFirst {
			size += calls[len(calls)-1-count].Size
		} else {
			size += calls[count].Size
		}
	}
	first := 0
	if b.NewestFirst {
		first = len(calls) - count
	}
	batch := slices.Clone(calls[first : first+count])
	*queue = slices.Delete(calls, first, first+count)
	return batch
}

func (b *Batcher[In, Out]) work() {
	if b.Turns != nil && b.Turns.take(b.Urgent) {
		defer b.Turns.give(time.Now())
	}
	b.mu.Lock()
	t := &trip[In, Out]{calls: b.takeBatch(&b.queue, b.Window-b.out), began: time.Now()}
	t.taken = len(t.calls)
	b.out += t.taken
	b.starting = false
	b.newest = t
	b.trips++
	b.dispatch()
	b.mu.Unlock()
	b.send(t)
}

func (b *Batcher[In, Out]) send(t *trip[In, Out]) {
	t.calls = slices.DeleteFunc(t.calls, b.dropIfUnwanted)
	if len(t.calls) == 0 {
		b.conclude(t, nil)
		return
	}
	items := make([]In, len(t.calls))
	var allowance time.Duration
	for i, c := range t.calls {
		items[i] = c.In
		// A link that is slower yet gets more time with each attempt.
		allowance += time.Duration(c.Size*min(1+c.retries, 4)) * time.Second / slowestLink
		if c.firstSent.IsZero() {
			c.firstSent = t.began
		}
	}
	ctx, cancel := context.WithTimeout(b.health.Open, AnswerWait+allowance)
	defer cancel()
	// A driver may stay in a read from a frozen server. Its answers still count if they come.
	inTime := context.AfterFunc(ctx, func() { b.conclude(t, ctx.Err()) })
	err := b.method(ctx, items, func(i int, out Out, err error) { t.calls[i].answer(out, err) })
	if inTime() {
		b.conclude(t, err)
	}
}

func (b *Batcher[In, Out]) dropIfUnwanted(c *Call[In, Out]) bool {
	c.taken.Store(true) // before the look at its context, so that a caller who leaves knows if it may be sent
	switch {
	case c.answered.Load():
	case b.health.Open.Err() != nil:
		c.giveUp(ErrClosed)
	case c.Ctx.Err() != nil:
		c.giveUp(b.health.GaveUp(c.Ctx.Err()))
	}
	return c.answered.Load()
}

// conclude ends a trip, and has its unanswered calls sent again.
func (b *Batcher[In, Out]) conclude(t *trip[In, Out], err error) {
	if err != nil {
		b.health.NoteFailure(err)
	}
	var again []*Call[In, Out]
	for _, c := range t.calls {
		switch {
		case b.dropIfUnwanted(c):
		case time.Since(c.firstSent) >= cmp.Or(c.Patience, store.Patience):
			c.giveUp(fmt.Errorf("no answer from the database: %w", cmp.Or(err, errBusy)))
		default:
			c.unsure.CompareAndSwap(false, err != nil)
			again = append(again, c)
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range again {
		wait := min(minRetryWait<<min(c.retries, 16), maxRetryWait)
		c.retries++
		wait = wait/2 + rand.N(wait/2) //nolint:gosec // jitter needs no secrecy
		if due := time.Now().Add(wait); len(b.retries) == 0 || due.Before(b.retryAt) {
			b.retryAt = due
			b.retry.Reset(wait)
		}
		b.retries = append(b.retries, c)
	}
	if t.taken > 0 {
		b.trips--
		b.out -= t.taken
	}
	if b.newest == t {
		b.newest = nil
	}
	b.dispatch()
}

func (b *Batcher[In, Out]) sendRetries() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.retries) > 0 {
		go b.send(&trip[In, Out]{calls: b.takeBatch(&b.retries, driver.MaxBatch)})
	}
}

// ErrClosed answers the calls that are left when Health.Open ends.
var ErrClosed = errors.New("the store is closed")

// Health is what the batchers of one database share.
type Health struct {
	Open        context.Context // ends when the store is closed
	Failures    atomic.Int64
	lastFailure atomic.Pointer[error]
}

// NoteFailure counts a trip that got no answer.
func (h *Health) NoteFailure(err error) {
	h.Failures.Add(1)
	h.lastFailure.Store(&err)
}

// GaveUp is the error of a caller who waits no longer.
func (h *Health) GaveUp(why error) error {
	if last := h.lastFailure.Load(); last != nil {
		return fmt.Errorf("waiting for the database: %w (its last failure: %s)", why, (*last).Error())
	}
	return fmt.Errorf("waiting for the database: %w", why)
}

// Await returns nil once done is closed.
func (h *Health) Await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return h.GaveUp(ctx.Err())
	case <-h.Open.Done():
		return ErrClosed
	}
}
