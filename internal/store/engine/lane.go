package engine

import (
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

	// A trip costs as much CPU as ten calls do. So while calls come at least as often as busyPerCall,
	// a batch waits gatherWait for more. In a process that is idle meanwhile, Go may make that 1 ms.
	busyPerCall = 500 * time.Microsecond
	gatherWait  = 100 * time.Microsecond

	// A trip is given up after answerWait, and the time that its bytes take at slowestLink.
	answerWait  = 3 * time.Second
	slowestLink = 1 << 20 // bytes a second

	// The pause before a call is sent again doubles from the first of these to the second.
	minRetryWait = 20 * time.Millisecond
	maxRetryWait = 500 * time.Millisecond
)

var (
	errClosed = errors.New("the store is closed")
	errBusy   = errors.New("the database is busy with the stream")
)

// A call is one item for the driver, from its first attempt to its answer.
type call[In, Out any] struct {
	ctx  context.Context // once it has ended, the call is sent no more
	in   In
	size int // the bytes that it may carry, either way
	// fill, if set, gives in and size when the call is first sent, with the lane's lock held.
	fill func() (In, int)
	// done is called once. It must not wait.
	done func(Out, error)

	// unsure tells done that the call was given up with no answer, and may have taken effect.
	unsure bool

	firstSent time.Time // zero if it never was
	failures  int
	answered  atomic.Bool
}

func (c *call[In, Out]) answer(out Out, err error) {
	if !c.answered.Swap(true) {
		c.done(out, err)
	}
}

func (c *call[In, Out]) fail(err error) {
	if !c.answered.Swap(true) {
		var zero Out
		c.unsure = !c.firstSent.IsZero()
		c.done(zero, err)
	}
}

// A lane takes calls to one method of the driver. A batch is whatever came while the
// last one was on its way, so a call on its own waits for nothing, and the cost of
// each falls as the load rises. Calls that got no answer are sent again in batches
// of their own, where they hold up no others.
type lane[In, Out any] struct {
	*health
	method func(context.Context, []In, driver.Answer[Out]) error
	// newestFirst is for callers who soon give up. Served in order, a long queue would
	// send each call just before its deadline, and so serve none.
	newestFirst bool
	// window bounds the calls that are out at once, retries aside.
	window int

	spare chan struct{} // a worker may wait here, since a new one must first grow its stack

	mu        sync.Mutex
	queue     []*call[In, Out]
	starting  bool // a worker is about to take from the queue
	hasSpare  bool
	trips     int            // that are out
	out       int            // their calls
	newest    *trip[In, Out] // nil once it is back
	overlap   alarm
	busyUntil time.Time
	retries   []*call[In, Out]
	retry     alarm
}

type trip[In, Out any] struct {
	calls []*call[In, Out]
	taken int // from the queue, with those that are then not sent
	began time.Time
	retry bool
}

func newLane[In, Out any](h *health, method func(context.Context, []In, driver.Answer[Out]) error) *lane[In, Out] {
	l := &lane[In, Out]{health: h, method: method, window: math.MaxInt, spare: make(chan struct{}, 1)}
	l.overlap = alarm{mu: &l.mu, ring: l.dispatch}
	l.retry = alarm{mu: &l.mu, ring: l.sendRetries}
	return l
}

// do makes a call and waits for its answer, for store.Patience at most.
func (l *lane[In, Out]) do(ctx context.Context, in In, size int) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	var (
		out Out
		err error
	)
	answered := make(chan struct{})
	l.start(&call[In, Out]{ctx: ctx, in: in, size: size, done: func(o Out, e error) {
		out, err = o, e
		close(answered)
	}})
	if gaveUp := l.await(ctx, answered); gaveUp != nil {
		var zero Out
		return zero, gaveUp
	}
	return out, err
}

// start makes a call, and does not wait.
func (l *lane[In, Out]) start(c *call[In, Out]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, c)
	l.dispatch()
}

// dispatch gets a worker for the queue, if its time has come. It is called with the lock held.
func (l *lane[In, Out]) dispatch() {
	if l.starting || len(l.queue) == 0 || l.out >= l.window {
		return
	}
	if l.newest != nil {
		wait := min(minOverlapWait<<min(l.trips-1, 16), maxOverlapWait)
		if due := l.newest.began.Add(wait); time.Now().Before(due) {
			l.overlap.setIfSooner(due)
			return
		}
	}
	l.starting = true
	if l.hasSpare {
		l.hasSpare = false
		l.spare <- struct{}{}
	} else {
		go l.work()
	}
}

func (l *lane[In, Out]) work() {
	for {
		l.mu.Lock()
		l.gather()
		t := &trip[In, Out]{calls: l.takeBatch(&l.queue, l.window-l.out), began: time.Now()}
		t.taken = len(t.calls)
		l.out += t.taken
		l.busyUntil = t.began.Add(time.Duration(t.taken-1) * busyPerCall)
		l.starting = false
		l.newest = t
		l.trips++
		l.dispatch()
		l.mu.Unlock()

		if spare := l.send(t); !spare {
			return
		}
		select {
		case <-l.spare:
		case <-l.open.Done():
			if !l.leaveSpare() {
				return
			}
		}
	}
}

// gather lets more calls come if the lane is busy, unless the batch has waited for a trip that is still out.
// It is called with the lock held, and lets go of it meanwhile.
func (l *lane[In, Out]) gather() {
	if l.newest == nil && time.Now().Before(l.busyUntil) {
		l.mu.Unlock()
		time.Sleep(gatherWait)
		l.mu.Lock()
	}
}

// leaveSpare reports whether the spare worker has been given work after all.
func (l *lane[In, Out]) leaveSpare() (hasWork bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.spare:
		return true
	default:
		l.hasSpare = false
		return false
	}
}

// takeBatch is called with the lock held.
func (l *lane[In, Out]) takeBatch(queue *[]*call[In, Out], most int) []*call[In, Out] {
	calls := *queue
	count := 0
	for size := 0; count < min(len(calls), most, driver.MaxBatch) && size < batchBytes; count++ {
		c := calls[count]
		if l.newestFirst {
			c = calls[len(calls)-1-count]
		}
		if c.fill != nil {
			c.in, c.size = c.fill()
			c.fill = nil
		}
		size += c.size
	}
	first := 0
	if l.newestFirst {
		first = len(calls) - count
	}
	batch := slices.Clone(calls[first : first+count])
	*queue = slices.Delete(calls, first, first+count)
	return batch
}

// send makes a trip. It reports whether its goroutine is now the spare worker.
func (l *lane[In, Out]) send(t *trip[In, Out]) (spare bool) {
	t.calls = slices.DeleteFunc(t.calls, l.dropIfUnwanted)
	if len(t.calls) == 0 {
		return l.conclude(t, nil, !t.retry)
	}
	items := make([]In, len(t.calls))
	var allowance time.Duration
	for i, c := range t.calls {
		items[i] = c.in
		// A link that is slower yet gets more time with each attempt.
		allowance += time.Duration(c.size*min(1+c.failures, 4)) * time.Second / slowestLink
		if c.firstSent.IsZero() {
			c.firstSent = t.began
		}
	}
	ctx, cancel := context.WithTimeout(l.open, answerWait+allowance)
	defer cancel()
	// A client library may stay in a read from a frozen server. Its answers still count if they come.
	inTime := context.AfterFunc(ctx, func() { l.conclude(t, ctx.Err(), false) })
	err := l.method(ctx, items, func(i int, out Out, err error) { t.calls[i].answer(out, err) })
	return inTime() && l.conclude(t, err, !t.retry)
}

func (l *lane[In, Out]) dropIfUnwanted(c *call[In, Out]) bool {
	switch {
	case l.open.Err() != nil:
		c.fail(errClosed)
	case c.ctx.Err() != nil:
		c.fail(l.gaveUp(c.ctx.Err()))
	}
	return c.answered.Load()
}

// conclude ends a trip, and has its unanswered calls sent again. It reports whether
// the caller, if it offers to be the spare worker, now is.
func (l *lane[In, Out]) conclude(t *trip[In, Out], err error, offer bool) (spare bool) {
	if err != nil {
		l.noteFailure(err)
	} else {
		err = errBusy
	}
	var again []*call[In, Out]
	for _, c := range t.calls {
		switch {
		case c.answered.Load() || l.dropIfUnwanted(c):
		case time.Since(c.firstSent) >= store.Patience:
			c.fail(fmt.Errorf("no answer from the database: %w", err))
		default:
			again = append(again, c)
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range again {
		wait := min(minRetryWait<<min(c.failures, 16), maxRetryWait)
		c.failures++
		l.retry.setIfSooner(time.Now().Add(wait/2 + rand.N(wait/2))) //nolint:gosec // jitter needs no secrecy
	}
	l.retries = append(l.retries, again...)
	if !t.retry {
		l.trips--
		l.out -= t.taken
	}
	if l.newest == t {
		l.newest = nil
	}
	spare = offer && !l.hasSpare && len(l.spare) == 0
	l.hasSpare = l.hasSpare || spare
	l.dispatch()
	return spare
}

// sendRetries is called with the lock held.
func (l *lane[In, Out]) sendRetries() {
	for len(l.retries) > 0 {
		go l.send(&trip[In, Out]{calls: l.takeBatch(&l.retries, driver.MaxBatch), retry: true})
	}
}
