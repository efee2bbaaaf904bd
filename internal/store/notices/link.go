package notices

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store/driver"
)

// A link is pinged this often, and given up when it has brought nothing for this long.
const (
	pingInterval = 2 * time.Second
	maxSilence   = pingInterval + callWait
)

var errSilent = errors.New("the connection for notices has fallen silent")

// A link is one driver.Listener, from its connection to its first error.
type link struct {
	node    string
	changed chan struct{}
	hears   bool // guarded by Hub.mu

	mu      sync.Mutex
	changes map[driver.Topic]bool // to join (true) or to leave
}

func newLink(node string) *link {
	return &link{node: node, changed: make(chan struct{}, 1), changes: map[driver.Topic]bool{}}
}

func (l *link) want(topic driver.Topic, wanted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes[topic] = wanted
	signal(l.changed)
}

// run returns no error for a connection that never heard anything: behind some proxies none does.
func (l *link) run(ctx context.Context, d driver.Driver, dispatch func([]driver.Notice)) error {
	var listener driver.Listener
	err := briefly(ctx, func(ctx context.Context) (err error) {
		listener, err = d.Listen(ctx, l.node)
		return err
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	silence := time.AfterFunc(maxSilence, func() { cancel(errSilent) })
	defer silence.Stop()
	heard := false
	var running sync.WaitGroup
	running.Go(func() { cancel(l.send(ctx, listener, dispatch)) })
	running.Go(func() {
		for {
			notices, err := listener.Receive(ctx)
			if err != nil {
				cancel(err)
				return
			}
			if len(notices) > 0 {
				heard = true
				silence.Reset(maxSilence)
				dispatch(notices)
			}
		}
	})
	<-ctx.Done()
	listener.Interrupt()
	running.Wait()
	listener.Close()

	err = context.Cause(ctx)
	if errors.Is(err, errSilent) && !heard {
		return nil
	}
	return err
}

// send sends pings and changes, until one fails.
func (l *link) send(ctx context.Context, listener driver.Listener, dispatch func([]driver.Notice)) error {
	tick := time.NewTicker(pingInterval)
	defer tick.Stop()
	err := briefly(ctx, listener.Ping)
	for err == nil {
		select {
		case <-l.changed:
			err = briefly(ctx, func(ctx context.Context) error { return l.sendChanges(ctx, listener, dispatch) })
		case <-tick.C:
			err = briefly(ctx, listener.Ping)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

func (l *link) sendChanges(ctx context.Context, listener driver.Listener, dispatch func([]driver.Notice)) error {
	l.mu.Lock()
	changes := l.changes
	l.changes = map[driver.Topic]bool{}
	l.mu.Unlock()
	var join, leave []driver.Topic
	for topic, wanted := range changes {
		if wanted {
			join = append(join, topic)
		} else {
			leave = append(leave, topic)
		}
	}
	inEffect, err := listener.Subscribe(ctx, join, leave)
	if err == nil && inEffect {
		notices := make([]driver.Notice, len(join))
		for i, topic := range join {
			notices[i] = driver.Notice{Kind: driver.Subscribed, Topic: topic}
		}
		dispatch(notices)
	}
	return err
}

// briefly gives a call to the driver its deadline.
func briefly(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callWait)
	defer cancel()
	return call(ctx)
}
