package relay

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/stitch/stitch/internal/store"
)

// lostRuns reports the runs that died with other instances.
type lostRuns struct {
	hook func(context.Context, Result)
	log  logger

	count        atomic.Int64
	stopWatching func()

	mu      sync.Mutex
	telling int           // calls of the hook that are under way
	idle    chan struct{} // closed when the last of those returns
}

func watchLostRuns(backend store.Backend, hook func(context.Context, Result), log logger) *lostRuns {
	l := &lostRuns{hook: hook, log: log}
	l.stopWatching = sync.OnceFunc(backend.Observe(store.Observer{
		Lost:   l.report,
		Failed: func(err error) { log.warn(context.Background(), "relay: the store's upkeep failed", err) },
	}))
	return l
}

func (l *lostRuns) report(lost store.Lost) {
	ctx := idsOf(lost.ID, lost.Mark).in(context.Background())
	result := Result{Stream: lost.ID, Err: ErrInstanceLost, Events: lost.Count}
	if lost.ByByte {
		result.Events, result.Bytes = 0, lost.Count
	}
	l.count.Add(1)
	l.log.ended(ctx, result, nil)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.telling++; l.telling == 1 {
		l.idle = make(chan struct{})
	}
	go func() { // a hook may wait for minutes, and the store must not
		defer l.told()
		tell(ctx, l.hook, result, l.log)
	}()
}

func (l *lostRuns) told() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.telling--; l.telling == 0 {
		close(l.idle)
		l.idle = nil
	}
}

// await waits for the calls of the hook that are under way.
func (l *lostRuns) await(ctx context.Context) error {
	l.mu.Lock()
	idle := l.idle
	l.mu.Unlock()
	if idle == nil {
		return nil
	}
	select {
	case <-idle:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
