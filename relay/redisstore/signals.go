package redisstore

import (
	"context"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// signals turns Redis's messages into wake-ups, over one connection for all streams.
type signals struct {
	hub     store.Hub
	pubsub  *redis.PubSub
	cancel  context.CancelFunc
	working sync.WaitGroup

	mu       sync.Mutex
	watchers map[string]int
	pending  map[string]bool // channels to join (true) or to leave
	changed  chan struct{}
}

func newSignals(client *redis.Client) *signals {
	ctx, cancel := context.WithCancel(context.Background())
	s := &signals{
		pubsub: client.Subscribe(ctx), cancel: cancel,
		watchers: map[string]int{}, pending: map[string]bool{}, changed: make(chan struct{}, 1),
	}
	s.working.Go(s.receive)
	s.working.Go(func() { s.subscribe(ctx) })
	return s
}

func (s *signals) close() error {
	s.cancel()
	defer s.working.Wait()
	return s.pubsub.Close()
}

// watch signals on every message to a channel. It does not wait for Redis.
func (s *signals) watch(channel string) (<-chan struct{}, func()) {
	signal, release := s.hub.Watch(channel)
	s.count(channel, 1)
	return signal, func() {
		release()
		s.count(channel, -1)
	}
}

func (s *signals) count(channel string, by int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.watchers[channel] += by; s.watchers[channel] {
	case 0:
		delete(s.watchers, channel)
		s.pending[channel] = false
	case by:
		s.pending[channel] = true
	}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// subscribe ignores errors: go-redis keeps the list of channels, and joins them all when it reconnects.
func (s *signals) subscribe(ctx context.Context) {
	for {
		select {
		case <-s.changed:
		case <-ctx.Done():
			return
		}
		var join, leave []string
		s.mu.Lock()
		for channel, wanted := range s.pending {
			if wanted {
				join = append(join, channel)
			} else {
				leave = append(leave, channel)
			}
		}
		clear(s.pending)
		s.mu.Unlock()
		if len(join) > 0 {
			_ = s.pubsub.Subscribe(ctx, join...)
		}
		if len(leave) > 0 {
			_ = s.pubsub.Unsubscribe(ctx, leave...)
		}
	}
}

func (s *signals) receive() {
	for message := range s.pubsub.ChannelWithSubscriptions() {
		switch m := message.(type) {
		case *redis.Message:
			s.hub.Wake(m.Channel)
		case *redis.Subscription:
			// Messages may have been missed before it took effect, or while the connection was down.
			s.hub.Wake(m.Channel)
		}
	}
}
