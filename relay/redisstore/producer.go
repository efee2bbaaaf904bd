package redisstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
)

const (
	// briefWait is how long Redis is given where something is better than waiting out an outage.
	briefWait = 500 * time.Millisecond
	// reserve is the most memory that Redis keeps from new streams, for running ones to finish in.
	reserve = 256 << 20
	// A stream checks that Redis has room for it each time it has grown by roomStep.
	roomStep = 512 << 10
)

var errLeaseLapsed = fmt.Errorf("%w: Redis did not answer before its lease lapsed", store.ErrEnded)

// A producer is a store.Producer. Its keeper stores the run's end.
type producer struct {
	run    store.Run
	lease  time.Duration
	stream remoteStream
	local  *localStream
	outbox *outbox

	// alive ends when the run can write no more, and its cause says why.
	alive      context.Context
	kill       context.CancelCauseFunc
	leaseTimer *time.Timer
	alert      chan struct{}
	written    int // bytes; only Append uses it

	finishing, releasing request
	complete             atomic.Bool // what Finish was told
	resumes              atomic.Int64
}

// A request asks the keeper to do something once, and waits for the result.
type request struct {
	once  sync.Once
	asked chan struct{}
	done  chan struct{}
	err   error // set before done is closed
}

func newRequest() request { return request{asked: make(chan struct{}), done: make(chan struct{})} }

func (r *request) ask() { r.once.Do(func() { close(r.asked) }) }

func (r *request) wait(ctx context.Context) error {
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return fmt.Errorf("waiting for Redis: %w", ctx.Err())
	}
}

func (r *request) answer(err error) {
	r.err = err
	close(r.done)
}

func newProducer(local *localStream, appender *appender, lease time.Duration) *producer {
	p := &producer{
		run: local.run, lease: lease, stream: local.stream, local: local,
		alert: make(chan struct{}, 1), finishing: newRequest(), releasing: newRequest(),
	}
	p.alive, p.kill = context.WithCancelCause(context.Background())
	p.outbox = &outbox{
		appender: appender, names: p.stream.names, timeToLive: p.timeToLive(),
		stored: local.add, failed: p.appendFailed, drained: make(chan struct{}),
	}
	p.outbox.settled.L = &p.outbox.mu
	p.leaseTimer = time.AfterFunc(lease, func() { p.fail(errLeaseLapsed) })
	return p
}

// timeToLive is that of a running stream's keys, in milliseconds.
func (p *producer) timeToLive() int64 { return milliseconds(p.lease + p.run.Keep) }

// create makes the stream in Redis.
func (p *producer) create(ctx context.Context) error {
	args := []any{milliseconds(p.lease), p.timeToLive(), reserve, "v", formatVersion, "owner", p.run.Owner, "request", p.run.Request}
	if p.run.Bare {
		args = append(args, "bare", 1)
	}
	if p.run.Grace {
		args = append(args, "grace", 1)
	}
	_, err := p.stream.run(ctx, createScript, args...)
	if errors.Is(err, store.ErrGone) {
		return store.ErrFull
	}
	return err
}

// fail ends the run. Only the first cause counts.
func (p *producer) fail(cause error) {
	p.kill(cause)
	p.outbox.discard()
	signal(p.alert)
}

// whyEnded is the error for a call that comes too late.
func (p *producer) whyEnded() error {
	if cause := context.Cause(p.alive); cause != nil {
		return cause
	}
	return store.ErrEnded
}

func (p *producer) subscribed() { signal(p.alert) } // a stop may have been missed

// received takes the message that the run was stopped.
func (p *producer) received(message string) {
	p.local.markStopped()
	if message != graceMessage {
		p.fail(store.ErrStopped)
	}
	signal(p.alert)
}

func (p *producer) appendFailed(err error) {
	if errors.Is(err, store.ErrEnded) {
		go p.failRefused()
	} else {
		p.fail(err)
	}
}

// failRefused ends a run whose write Redis has refused. A renewal finds out whether a stop was the reason.
func (p *producer) failRefused() {
	_, _ = p.Renew(context.Background())
	p.fail(store.ErrEnded)
}

func (p *producer) Open(ctx context.Context, header http.Header) error {
	if p.alive.Err() != nil {
		return p.whyEnded()
	}
	encoded, err := json.Marshal(header)
	if err != nil {
		return err
	}
	ctx, cancel := untilEither(ctx, p.alive)
	defer cancel()
	_, err = p.stream.runAndPublish(ctx, openScript, encoded)
	if errors.Is(err, store.ErrGone) {
		_, _ = p.Renew(ctx) // it finds out whether a stop was the reason
		p.fail(store.ErrEnded)
	}
	if p.alive.Err() != nil {
		return p.whyEnded()
	}
	if err == nil {
		p.local.open(header)
	}
	return err
}

func (p *producer) Append(events [][]byte) error {
	size := sizeOf(events)
	p.written += size
	if p.written/roomStep > (p.written-size)/roomStep {
		p.checkRoom()
	}
	if !p.outbox.add(events, size) {
		return p.whyEnded()
	}
	return nil
}

// checkRoom ends a stream that holds more than Redis has left, so that the largest fail first.
func (p *producer) checkRoom() {
	ctx, cancel := context.WithTimeout(p.alive, briefWait)
	defer cancel()
	if _, err := p.stream.run(ctx, roomScript, p.written); errors.Is(err, store.ErrGone) {
		p.fail(store.ErrFull)
	}
}

func (p *producer) Renew(ctx context.Context) (time.Duration, error) {
	unread := p.renew(ctx)
	switch {
	case p.alive.Err() != nil:
		return 0, p.whyEnded()
	case p.local.info().Stopped:
		return 0, store.ErrStopped
	}
	return min(unread, p.local.unread()), nil
}

// renew returns how long Redis has seen no reader. It fails the run if it cannot go on.
func (p *producer) renew(ctx context.Context) (unread time.Duration) {
	if p.alive.Err() != nil {
		return 0
	}
	ctx, cancel := untilEither(ctx, p.alive)
	defer cancel()
	began := time.Now()
	reply, err := p.stream.run(ctx, renewScript, milliseconds(p.lease), p.timeToLive(), p.outbox.storedCount())
	if err != nil || time.Since(began) > briefWait {
		p.local.noteReader() // readers elsewhere could not show themselves either
	}
	if errors.Is(err, errClosed) {
		p.fail(err)
	}
	if err != nil {
		return 0 // the lease timer ends the run if this lasts
	}
	renewed := reply[0] != ""
	stopped := reply[1] != ""
	if stopped {
		p.local.markStopped()
	}
	switch {
	case renewed:
		p.leaseTimer.Reset(p.lease - time.Since(began))
	case stopped && !p.run.Grace:
		p.fail(store.ErrStopped)
	default:
		p.fail(store.ErrEnded)
	}
	elapsed, _ := strconv.ParseInt(reply[2], 10, 64) // the script has formatted it
	return time.Duration(elapsed) * time.Millisecond
}

func (p *producer) SetTrailer(text []byte) { p.local.change(func() { p.local.trailer = text }) }

func (p *producer) Resumes() int64 { return p.resumes.Load() }

func (p *producer) Stopped() <-chan struct{} { return p.alert }

func (p *producer) Finish(ctx context.Context, complete bool) error {
	p.finishing.once.Do(func() {
		p.complete.Store(complete)
		p.outbox.close()
		close(p.finishing.asked)
	})
	if p.alive.Err() == nil {
		return p.finishing.wait(ctx)
	}
	// The result of a run that has failed is known, so it is not worth waiting out an outage for.
	ctx, cancel := untilEither(ctx, p.local.cutOff)
	defer cancel()
	if err := p.finishing.wait(ctx); ctx.Err() == nil {
		return err
	}
	return p.whyEnded()
}

func (p *producer) Release(ctx context.Context) error {
	if p.run.Name == "" {
		return nil
	}
	p.releasing.ask()
	return p.releasing.wait(ctx)
}
