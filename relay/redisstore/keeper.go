package redisstore

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// errBeginFailed ends a run that may hold its key without knowing it.
var errBeginFailed = errors.New("the run did not begin")

// A keeper renews a run's claims, and stores its end. It has a goroutine to itself,
// so that these happen in order, and go on when their caller has stopped waiting.
type keeper struct {
	producer *producer
	claims   claims
	open     context.Context // the store's
}

// keepRun returns once the run has ended, and Redis has been told or given up on.
func (k keeper) keepRun() error {
	p := k.producer
	stopRenewing := k.renewEvery(k.claims.renew)
	select {
	case <-p.finishing.asked:
	case <-p.alive.Done():
	case <-k.open.Done():
	}
	// Readers here should not wait out an outage to learn of a failure.
	cutOff := time.AfterFunc(briefWait, p.local.endUnstored)
	defer cutOff.Stop()
	if p.complete.Load() {
		cutOff.Stop()
		defer context.AfterFunc(p.alive, func() { cutOff.Reset(briefWait) })()
	}
	select {
	case <-p.outbox.drained:
	case <-p.alive.Done():
	case <-k.open.Done():
		p.fail(errClosed)
	}
	stopRenewing()
	return k.storeEnd()
}

func (k keeper) storeEnd() error {
	p := k.producer
	failure := context.Cause(p.alive)
	info := p.local.info()
	opened := info.Header != nil
	count := int64(-1)
	if p.complete.Load() && failure == nil && opened {
		count = p.outbox.storedCount()
	}

	ctx, cancel := context.WithTimeout(k.open, store.Patience)
	defer cancel()
	// The claims go first, so that whoever sees the end finds them free. But they
	// may be on a shard that is down, which must not hold the end up.
	brief, cancelBrief := context.WithTimeout(ctx, 2*briefWait)
	claimsErr := k.claims.finish(brief, opened)
	cancelBrief()
	// If the key may still point to a run that was never opened, the stream stays to say that it is free.
	keep := p.run.Keep
	if !opened && claimsErr == nil && !errors.Is(failure, errBeginFailed) {
		keep = 0
	}
	final, err := k.finishStream(ctx, milliseconds(keep), count, info.Stopped, !opened, p.local.getTrailer())
	if err == nil {
		p.local.end(final)
	} else {
		p.local.endUnstored()
	}
	if claimsErr != nil {
		_ = k.claims.finish(ctx, opened) // at worst they lapse
	}

	switch {
	case failure != nil:
		return failure
	case errors.Is(err, store.ErrGone) && !opened:
		return nil
	case errors.Is(err, store.ErrGone):
		return store.ErrEnded
	case err != nil:
		return err
	case final.Stopped && !p.run.Grace:
		return store.ErrStopped
	case count >= 0 && final.State != store.Complete:
		return store.ErrEnded
	}
	return nil
}

func (k keeper) finishStream(ctx context.Context, args ...any) (store.Progress, error) {
	reply, err := k.producer.stream.runAndPublish(ctx, finishScript, args...)
	if err != nil {
		return store.Progress{}, err
	}
	final, rest, err := parseStatus(reply)
	if err == nil {
		resumes, _ := strconv.ParseInt(rest[0], 10, 64) // the script has counted them
		k.producer.resumes.Store(resumes)
	}
	return final, err
}

// keepName returns once the run's name is released, and Redis has been told or given up on.
func (k keeper) keepName() error {
	stopRenewing := k.renewEvery(k.claims.renewName)
	select {
	case <-k.producer.releasing.asked:
	case <-k.open.Done():
	}
	stopRenewing()
	return k.claims.releaseName(k.open, k.producer.local.info().Header != nil)
}

// renewEvery calls renew several times in a lease, until stop is called.
func (k keeper) renewEvery(renew func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(k.open)
	done := make(chan struct{})
	go func() {
		defer close(done)
		tick := time.NewTicker(k.claims.lease / 5)
		defer tick.Stop()
		for {
			select {
			case <-tick.C:
				_ = renew(ctx) // the next may succeed, and a claim that lapses ends no run
			case <-ctx.Done():
				return
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
