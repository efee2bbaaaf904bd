package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A connection is pinged this often, and given up after silenceLimit.
	pingInterval = 2 * time.Second
	silenceLimit = 5 * time.Second
)

// A link is one Pub/Sub connection.
type link struct {
	sharded bool
	changed chan struct{}

	mu      sync.Mutex
	changes map[string]bool // channels to join (true) or to leave
}

func (l *link) want(channel string, wanted bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changes[channel] = wanted
	signal(l.changed)
}

// run returns at the first error, or when ctx ends.
func (l *link) run(ctx context.Context, master *redis.Client, dispatch func(any)) {
	pubsub := master.Subscribe(ctx)
	ctx, cancel := context.WithCancel(ctx)
	var receiving sync.WaitGroup
	receiving.Go(func() {
		defer cancel()
		for {
			received, err := pubsub.ReceiveTimeout(ctx, silenceLimit)
			if err != nil {
				return
			}
			dispatch(received)
		}
	})
	defer receiving.Wait()
	defer pubsub.Close() //nolint:errcheck // the connection is done with either way

	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	var err error
	for err == nil {
		select {
		case <-l.changed:
			err = l.sendChanges(ctx, pubsub)
		case <-ping.C:
			err = pubsub.Ping(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// sendChanges sends a command for each channel, since in a Cluster those of one command must share a slot.
func (l *link) sendChanges(ctx context.Context, pubsub *redis.PubSub) error {
	l.mu.Lock()
	changes := l.changes
	l.changes = map[string]bool{}
	l.mu.Unlock()
	join, leave := subscribeCommands(pubsub, l.sharded)
	for channel, wanted := range changes {
		send := leave
		if wanted {
			send = join
		}
		if err := send(ctx, channel); err != nil {
			return err
		}
	}
	return nil
}

type subscribeCommand func(ctx context.Context, channels ...string) error

func subscribeCommands(pubsub *redis.PubSub, sharded bool) (join, leave subscribeCommand) {
	if sharded {
		return pubsub.SSubscribe, pubsub.SUnsubscribe
	}
	return pubsub.Subscribe, pubsub.Unsubscribe
}
