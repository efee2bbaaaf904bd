package redisstore

import (
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// reconnectWait is the pause before the channels of a failed connection get another.
const reconnectWait = 100 * time.Millisecond

// A listener is told what happens on a channel. Its methods must not wait.
type listener interface {
	// subscribed is called each time the subscription takes effect. Messages may have been missed before.
	subscribed()
	received(message string)
}

// A subscriber listens to channels, over one connection for each master. When a
// connection fails in any way, its channels are subscribed afresh, wherever they
// then belong: go-redis would forget a SUBSCRIBE that it failed to write.
type subscriber struct {
	server  *server
	workers *sync.WaitGroup
	work    chan struct{}

	mu            sync.Mutex
	subscriptions map[string]*subscription // by channel
	unplaced      map[string]struct{}      // the channels that have no link
	links         map[*redis.Client]*link
}

type subscription struct {
	listener listener
	link     *link
}

func newSubscriber(s *server, workers *sync.WaitGroup) *subscriber {
	sub := &subscriber{
		server: s, workers: workers, work: make(chan struct{}, 1),
		subscriptions: map[string]*subscription{}, unplaced: map[string]struct{}{}, links: map[*redis.Client]*link{},
	}
	workers.Go(sub.run)
	return sub
}

// add gives a channel its one listener. It does not wait for Redis.
func (s *subscriber) add(channel string, l listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subscriptions[channel] = &subscription{listener: l}
	s.unplace(channel)
}

func (s *subscriber) remove(channel string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub := s.subscriptions[channel]; sub != nil && sub.link != nil {
		sub.link.want(channel, false)
	}
	delete(s.subscriptions, channel)
	delete(s.unplaced, channel)
}

// unplace is called with the lock held.
func (s *subscriber) unplace(channel string) {
	s.subscriptions[channel].link = nil
	s.unplaced[channel] = struct{}{}
	signal(s.work)
}

// run gives each channel to the link of its master, until the store is closed.
func (s *subscriber) run() {
	for {
		select {
		case <-s.work:
		case <-s.server.open.Done():
			return
		}
		s.mu.Lock()
		channels := s.unplaced
		s.unplaced = map[string]struct{}{}
		s.mu.Unlock()
		for channel := range channels {
			master, err := s.server.master(s.server.open, channel)
			s.place(channel, master)
			if err != nil {
				s.server.noteFailure()
			}
		}
	}
}

// place tries again later if master is nil, as it is for a slot that has none.
func (s *subscriber) place(channel string, master *redis.Client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := s.subscriptions[channel]
	if sub == nil {
		return
	}
	if master == nil {
		s.unplaced[channel] = struct{}{}
		time.AfterFunc(reconnectWait, func() { signal(s.work) })
		return
	}
	if s.links[master] == nil {
		l := &link{sharded: s.server.cluster != nil, changes: map[string]bool{}, changed: make(chan struct{}, 1)}
		s.links[master] = l
		s.workers.Go(func() { s.serve(master, l) })
	}
	sub.link = s.links[master]
	sub.link.want(channel, true)
}

// serve runs a link until it fails, and then takes its channels back.
func (s *subscriber) serve(master *redis.Client, l *link) {
	l.run(s.server.open, master, s.dispatch)
	select {
	case <-time.After(reconnectWait):
	case <-s.server.open.Done():
		return
	}
	s.server.noteFailure()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.links, master)
	for channel, sub := range s.subscriptions {
		if sub.link == l {
			s.unplace(channel)
		}
	}
}

func (s *subscriber) dispatch(received any) {
	switch m := received.(type) {
	case *redis.Message:
		if l := s.listener(m.Channel); l != nil {
			l.received(m.Payload)
		}
	case *redis.Subscription:
		if m.Kind == "sunsubscribe" {
			s.subscribeAgain(m.Channel) // its slot may have moved
		} else if l := s.listener(m.Channel); l != nil {
			l.subscribed()
		}
	}
}

func (s *subscriber) listener(channel string) listener {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub := s.subscriptions[channel]; sub != nil {
		return sub.listener
	}
	return nil
}

func (s *subscriber) subscribeAgain(channel string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subscriptions[channel] != nil {
		s.unplace(channel)
	}
}
