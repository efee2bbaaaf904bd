// Package notices tells the engine when streams change in a database: by one connection
// for each node, and by having it poll while a topic has no connection that hears.
package notices

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// While no notices of a topic come, a follower asks at each poll, and a producer at each fifth.
	pollEvery    = 50 * time.Millisecond
	pollsForStop = 5
	// A follower that hears still asks every 5 s, since no notice tells of a lease that lapses.
	pollsForLapse = 100
	// reconnectWait is the pause before the topics of a failed connection get another.
	reconnectWait = 100 * time.Millisecond
)

// A Subscriber is told of one topic. Its methods must not wait.
type Subscriber interface {
	Changed(driver.Notice)
	// Check says that the subscriber may have missed a change, and should ask the database.
	Check()
}

// A Hub has the subscriptions of one process. When a connection fails in any
// way, its topics are subscribed afresh, wherever they then belong.
type Hub struct {
	open    context.Context
	driver  driver.Driver
	failed  func(error)
	serving sync.WaitGroup // the links

	mu      sync.Mutex
	byTopic map[driver.Topic]*subscription
	links   map[string]*link // by node
}

// A subscription is guarded by Hub.mu, but for its topic.
type subscription struct {
	topic driver.Topic
	to    []Subscriber // one for each run that has had the id
	link  *link        // nil while it is being placed
	hears bool
}

func (s *subscription) check() {
	for _, to := range s.to {
		to.Check()
	}
}

func (s *subscription) isDue(poll int) bool {
	if s.topic.Stops {
		return !s.hears && poll%pollsForStop == 0
	}
	return !s.hears || poll%pollsForLapse == 0
}

// New returns a hub that works until open ends, and calls failed with the errors of its connections. Start its Run.
func New(open context.Context, d driver.Driver, failed func(error)) *Hub {
	return &Hub{open: open, driver: d, failed: failed, byTopic: map[driver.Topic]*subscription{}, links: map[string]*link{}}
}

// Subscribe has a subscriber told of a topic, until ctx ends. It does not wait for the database.
func (h *Hub) Subscribe(ctx context.Context, topic driver.Topic, to Subscriber) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.byTopic[topic]
	if s == nil {
		s = &subscription{topic: topic}
		h.byTopic[topic] = s
		go h.place(s)
	}
	s.to = append(s.to, to)
	if s.hears {
		h.confirm(s)
	}
	context.AfterFunc(ctx, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if s.to = slices.DeleteFunc(s.to, func(other Subscriber) bool { return other == to }); len(s.to) > 0 {
			return
		}
		if s.link != nil {
			s.link.want(topic, false)
		}
		delete(h.byTopic, topic)
	})
}

// Run polls until the hub is closed, and then waits for its connections to end.
func (h *Hub) Run() {
	for poll, ticks := 1, time.Tick(pollEvery); h.open.Err() == nil; poll++ {
		select {
		case <-ticks:
		case <-h.open.Done():
		}
		h.each(func(s *subscription) {
			if s.isDue(poll) {
				s.check()
			}
		})
	}
	h.serving.Wait()
}

// each visits all subscriptions with the lock held.
func (h *Hub) each(visit func(*subscription)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.byTopic {
		visit(s)
	}
}

// place gives a topic to the link of its node.
func (h *Hub) place(s *subscription) {
	ctx, cancel := context.WithTimeout(h.open, maxSilence)
	defer cancel()
	node, err := h.driver.Node(ctx, s.topic.ID)
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.byTopic[s.topic] != s || h.open.Err() != nil:
		return
	case err != nil:
		h.placeLater(s)
		return
	case h.links[node] == nil:
		l := &link{node: node, changed: make(chan struct{}, 1), changes: map[driver.Topic]bool{}}
		h.links[node] = l
		h.serving.Go(func() { h.serve(l) })
	}
	s.link = h.links[node]
	s.link.want(s.topic, true)
}

// serve runs a link until it fails, and then takes its topics back.
func (h *Hub) serve(l *link) {
	if err := l.run(h.open, h.driver, func(notices ...driver.Notice) { h.dispatch(l, notices) }); err != nil {
		h.failed(err)
	}
	h.each(func(s *subscription) { s.hears = s.hears && s.link != l })
	select { // new topics join the dead link meanwhile, and so make no attempts of their own
	case <-time.After(reconnectWait):
	case <-h.open.Done():
	}
	h.mu.Lock()
	delete(h.links, l.node)
	h.mu.Unlock()
	h.each(func(s *subscription) {
		if s.link == l {
			s.link = nil
			go h.place(s)
		}
	})
}

func (h *Hub) dispatch(l *link, notices []driver.Notice) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, notice := range notices {
		switch s := h.byTopic[notice.Topic]; {
		case s == nil || s.link != l:
		case notice.Kind == driver.Subscribed:
			h.confirm(s)
		case notice.Kind == driver.Dropped:
			h.placeLater(s) // the driver needs time to learn where it belongs
		case !s.hears:
			s.check() // the notices before it may be missing, which say whose its entries are
		default:
			for _, to := range s.to {
				to.Changed(notice)
			}
		}
	}
}

// The methods below are called with the lock held.

func (h *Hub) placeLater(s *subscription) {
	s.link, s.hears = nil, false
	time.AfterFunc(reconnectWait, func() { h.place(s) })
}

// confirm has the subscribers of a topic catch up, now that they hear. A follower asks
// once more, for a change whose writer did not yet know that anyone follows.
func (h *Hub) confirm(s *subscription) {
	s.hears = true
	s.check()
	if !s.topic.Stops {
		for _, to := range s.to {
			time.AfterFunc(pollEvery, to.Check)
		}
	}
}
