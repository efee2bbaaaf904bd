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

	// A batch waits for the one before it, but only this long for each trip that is
	// out: the database may be far away, or one shard may be frozen.
	overlapWait = 4 * time.Millisecond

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
	Ctx      context.Context // Health.Open, or one that ends sooner: then the call is sent no more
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
	if !c.answered.Swap(true) {
		c.unsure.CompareAndSwap(false, c.taken.Load())
		var zero Out
		c.Done(zero, err)
	}
}

// A Batcher takes calls to one method of the driver. A batch is whatever came while the
// last one was on its way, so a call on its own waits for nothing, and the cost of
// each falls as the load rises. Calls that got no answer are sent again in batches
// of their own, where they hold up no others.
type Batcher[In, Out any] struct {
	health *Health
	method func(context.Context, []In, driver.Answer[Out]) error
	// NewestFirst is for calls of one size, whose callers soon give up. Served in order, a
	// long queue would send each call just before its deadline, and so serve none.
	NewestFirst bool
	// Window bounds the calls that are out at once, retries aside.
	Window int
	// Spacing is the least time from the start of a trip that was shared to that of the next.
	Spacing time.Duration
	// Turns, if it is set, is shared with other batchers. Those that are Urgent go first.
	Turns  *Turns
	Urgent bool

	mu      sync.Mutex
	queue   []*Call[In, Out]
	working bool // a worker serves the queue
	trips   int  // that are out
	out     int  // their calls
	retries []*Call[In, Out]
	retry   *time.Timer
	retryAt time.Time
}

// New returns a batcher for one method.
func New[In, Out any](h *Health, method func(context.Context, []In, driver.Answer[Out]) error) *Batcher[In, Out] {
	b := &Batcher[In, Out]{health: h, method: method, Window: math.MaxInt}
	b.retry = time.AfterFunc(maxRetryWait, b.sendRetries) // retryLater resets it
	return b
}

// Do makes a call and waits for its answer, for store.Patience at most.
func (b *Batcher[In, Out]) Do(ctx context.Context, in In, size int) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	return b.Wait(ctx, &Call[In, Out]{Ctx: b.health.Open, In: in, Size: size})
}

// Wait makes a call that has no Done, and waits for its answer. It gives the call up when either context ends.
func (b *Batcher[In, Out]) Wait(ctx context.Context, c *Call[In, Out]) (out Out, err error) {
	answered := make(chan struct{})
	c.Done = func(o Out, e error) {
		out, err = o, e
		close(answered)
	}
	b.Start(c)
	select {
	case <-answered:
	case <-ctx.Done():
		c.giveUp(b.health.GaveUp(ctx.Err()))
	case <-c.Ctx.Done():
		c.giveUp(context.Cause(c.Ctx))
	}
	<-answered
	return out, err
}

// Start makes calls, and does not wait.
func (b *Batcher[In, Out]) Start(calls ...*Call[In, Out]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = append(b.queue, calls...)
	if !b.working && len(b.queue) > 0 {
		b.working = true
		go b.work()
	}
}

// work sends one batch after the other, until the queue is empty or the window full.
// If a trip is late, a new worker takes over.
func (b *Batcher[In, Out]) work() {
	for b.keepWorking() {
		endTurn := b.Turns.take(b.Urgent)
		b.mu.Lock()
		calls, began := b.takeBatch(&b.queue, b.Window-b.out), time.Now()
		b.trips++
		b.out += len(calls)
		relief := time.AfterFunc(time.Duration(b.trips)*overlapWait, b.work)
		b.mu.Unlock()
		b.send(calls, func() {
			b.mu.Lock()
			b.trips--
			b.out -= len(calls)
			b.mu.Unlock()
			b.Start() // those that waited for the window
		})
		endTurn()
		if !relief.Stop() {
			return
		}
		if len(calls) > 1 {
			time.Sleep(b.Spacing - time.Since(began))
		}
	}
}

func (b *Batcher[In, Out]) keepWorking() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.working = len(b.queue) > 0 && b.out < b.Window
	return b.working
}

// takeBatch is called with the lock held.
func (b *Batcher[In, Out]) takeBatch(queue *[]*Call[In, Out], most int) []*Call[In, Out] {
	calls, first, count := *queue, 0, 0
	for size := 0; count < min(len(calls), most, driver.MaxBatch) && size < batchBytes; count++ {
		size += calls[count].Size
	}
	if b.NewestFirst {
		first = len(calls) - count
	}
	batch := slices.Clone(calls[first : first+count])
	*queue = slices.Delete(calls, first, first+count)
	return batch
}

// send makes a trip, and calls over once that is back or has been given up.
func (b *Batcher[In, Out]) send(calls []*Call[In, Out], over func()) {
	if calls = slices.DeleteFunc(calls, b.dropIfUnwanted); len(calls) == 0 {
		over()
		return
	}
	items, began := make([]In, len(calls)), time.Now()
	var allowance time.Duration
	for i, c := range calls {
		items[i], c.firstSent = c.In, cmp.Or(c.firstSent, began)
		// A link that is slower yet gets more time with each attempt.
		allowance += time.Duration(c.Size*min(1+c.retries, 4)) * time.Second / slowestLink
	}
	ctx, cancel := context.WithTimeout(b.health.Open, AnswerWait+allowance)
	defer cancel()
	conclude := func(err error) {
		b.retryUnanswered(calls, err)
		over()
	}
	// A driver may stay in a read from a frozen server. Its answers still count if they come.
	inTime := context.AfterFunc(ctx, func() { conclude(ctx.Err()) })
	err := b.method(ctx, items, func(i int, out Out, err error) { calls[i].answer(out, err) })
	if inTime() {
		conclude(err)
	}
}

func (b *Batcher[In, Out]) dropIfUnwanted(c *Call[In, Out]) bool {
	c.taken.Store(true) // before the look at answered, so that a caller who gives up knows if it may be sent
	if c.Ctx.Err() != nil {
		c.giveUp(context.Cause(c.Ctx))
	}
	return c.answered.Load()
}

// retryUnanswered takes the calls of a trip that has ended with err.
func (b *Batcher[In, Out]) retryUnanswered(calls []*Call[In, Out], err error) {
	if err != nil {
		b.health.NoteFailure(err)
	}
	for _, c := range calls {
		switch {
		case b.dropIfUnwanted(c):
		case time.Since(c.firstSent) >= cmp.Or(c.Patience, store.Patience):
			c.giveUp(fmt.Errorf("no answer from the database: %w", cmp.Or(err, errBusy)))
		default:
			c.unsure.CompareAndSwap(false, err != nil)
			b.retryLater(c)
		}
	}
}

// retryLater has a call sent again, with all others that wait for that when the first is due.
func (b *Batcher[In, Out]) retryLater(c *Call[In, Out]) {
	wait := min(minRetryWait<<min(c.retries, 16), maxRetryWait)
	wait = wait/2 + rand.N(wait/2) //nolint:gosec // jitter needs no secrecy
	c.retries++
	b.mu.Lock()
	defer b.mu.Unlock()
	if due := time.Now().Add(wait); len(b.retries) == 0 || due.Before(b.retryAt) {
		b.retryAt = due
		b.retry.Reset(wait)
	}
	b.retries = append(b.retries, c)
}

func (b *Batcher[In, Out]) sendRetries() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.retries) > 0 {
		go b.send(b.takeBatch(&b.retries, driver.MaxBatch), func() {})
	}
}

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
