package notices

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store/driver"
)

// A link is pinged this often, and given up when it has brought nothing for this long.
// No call to the driver gets longer.
const (
	pingInterval = 2 * time.Second
	maxSilence   = 5 * time.Second
)

var errSilent = errors.New("the connection for notices has fallen silent")

// A link is one driver.Listener, from its connection to its first error.
type link struct {
	node    string
	changed chan struct{} // signals that there are changes

	mu      sync.Mutex
	changes map[driver.Topic]bool // to join (true) or to leave
}

func (l *link) want(topic driver.Topic, wanted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes[topic] = wanted
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// run subscribes only once it has heard something. It returns no error for a
// connection that never does: behind some proxies none does.
func (l *link) run(ctx context.Context, d driver.Driver, dispatch func(...driver.Notice)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(maxSilence, func() { cancel(errSilent) })
	defer silence.Stop()
	listener, err := d.Listen(ctx, l.node)
	if err != nil {
		return err
	}
	defer listener.Close()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		<-ctx.Done()
		listener.Interrupt()
	})

	heard := false
	for err = listener.Ping(ctx); err == nil; {
		var notices []driver.Notice
		if notices, err = listener.Receive(ctx); len(notices) == 0 {
			continue
		}
		if !heard {
			heard = true
			sending.Go(func() { cancel(l.send(ctx, listener, dispatch)) })
		}
		silence.Reset(maxSilence)
		dispatch(notices...)
	}
	cancel(err)
	if err = context.Cause(ctx); errors.Is(err, errSilent) && !heard {
		return nil
	}
	return err
}

// send sends pings and changes, until one fails.
func (l *link) send(ctx context.Context, listener driver.Listener, dispatch func(...driver.Notice)) (err error) {
	for pings := time.Tick(pingInterval); err == nil; {
		ctx, cancel := context.WithTimeout(ctx, maxSilence) // a ping is due well before that
		select {
		case <-l.changed:
			err = l.sendChanges(ctx, listener, dispatch)
		case <-pings:
			err = listener.Ping(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
		cancel()
	}
	return err
}

func (l *link) sendChanges(ctx context.Context, listener driver.Listener, dispatch func(...driver.Notice)) error {
	topics := map[bool][]driver.Topic{}
	l.mu.Lock()
	for topic, wanted := range l.changes {
		topics[wanted] = append(topics[wanted], topic)
	}
	clear(l.changes)
	l.mu.Unlock()
	inEffect, err := listener.Subscribe(ctx, topics[true], topics[false])
	if err == nil && inEffect {
		for _, topic := range topics[true] {
			dispatch(driver.Notice{Kind: driver.Subscribed, Topic: topic})
		}
	}
	return err
}
