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
	// quietEvery is how often a subscriber that hears is reminded, since no notice tells of a lease that lapses.
	quietEvery = 5 * time.Second
	// reconnectWait is the pause before the topics of a failed connection get another.
	reconnectWait = 100 * time.Millisecond
	// callWait is the deadline of a call to the driver.
	callWait = 3 * time.Second
)

// A Subscriber is told of one topic. Its methods must not wait.
type Subscriber interface {
	Changed(driver.Notice)
	// Check says that the subscriber may have missed a change, and should ask the database.
	// With quiet, it has missed no notice, and only time has passed.
	Check(quiet bool)
}

// A Hub has the subscriptions of one process. When a connection fails in any
// way, its topics are subscribed afresh, wherever they then belong.
type Hub struct {
	driver driver.Driver
	failed func(error)
	work   chan struct{}

	mu      sync.Mutex
	byTopic map[driver.Topic]*subscription
	polled  map[*subscription]struct{} // all that do not hear, and followers that have only just begun to
	links   map[string]*link           // by node
}

// A subscription is guarded by Hub.mu, but for its topic.
type subscription struct {
	topic    driver.Topic
	to       []Subscriber // one for each run that has had the id
	link     *link
	inEffect bool
	settled  time.Time // until then it is neither placed nor polled
}

func (s *subscription) hears() bool { return s.link != nil && s.link.hears && s.inEffect }

func (s *subscription) check(quiet bool) {
	for _, to := range s.to {
		to.Check(quiet)
	}
}

// New returns a hub that calls failed with the errors of its connections. Start its Run.
func New(d driver.Driver, failed func(error)) *Hub {
	return &Hub{
		driver: d, failed: failed, work: make(chan struct{}, 1),
		byTopic: map[driver.Topic]*subscription{}, polled: map[*subscription]struct{}{}, links: map[string]*link{},
	}
}

// Subscribe has a subscriber told of a topic, until ctx ends. It does not wait for the database.
func (h *Hub) Subscribe(ctx context.Context, topic driver.Topic, to Subscriber) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.byTopic[topic]
	if s == nil {
		s = &subscription{topic: topic}
		h.byTopic[topic] = s
		h.unplace(s)
	}
	s.to = append(s.to, to)
	h.confirm(s)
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
		delete(h.polled, s)
	})
}

// Run connects and polls until ctx ends.
func (h *Hub) Run(ctx context.Context) {
	var links sync.WaitGroup
	defer links.Wait()
	quiet := time.NewTicker(quietEvery)
	defer quiet.Stop()
	var nextPoll <-chan time.Time // nil while nothing is polled
	for polls := 0; ; {
		select {
		case <-h.work:
		case <-nextPoll:
			polls++
			h.poll(polls%pollsForStop == 0)
			nextPoll = nil
		case <-quiet.C:
			h.remind()
		case <-ctx.Done():
			return
		}
		if polling := h.place(ctx, &links); polling && nextPoll == nil {
			nextPoll = time.After(pollEvery)
		}
	}
}

// place gives each topic that has no link to that of its node, and reports whether any is polled.
func (h *Hub) place(ctx context.Context, links *sync.WaitGroup) (polling bool) {
	var unplaced []*subscription
	h.mu.Lock()
	for s := range h.polled {
		if s.link == nil && !time.Now().Before(s.settled) {
			unplaced = append(unplaced, s)
		}
	}
	polling = len(h.polled) > 0
	h.mu.Unlock()
	asking, cancel := context.WithTimeout(ctx, callWait)
	defer cancel()
	for _, s := range unplaced {
		node, err := h.driver.Node(asking, s.topic.ID)
		h.mu.Lock()
		if err == nil && h.byTopic[s.topic] == s {
			if h.links[node] == nil {
				l := newLink(node)
				h.links[node] = l
				links.Go(func() { h.serve(ctx, l) })
			}
			s.link = h.links[node]
			s.link.want(s.topic, true)
		}
		h.mu.Unlock()
	}
	return polling
}

// serve runs a link until it fails, and then takes its topics back.
func (h *Hub) serve(ctx context.Context, l *link) {
	if err := l.run(ctx, h.driver, func(notices []driver.Notice) { h.dispatch(l, notices) }); err != nil {
		h.failed(err)
	}
	h.mu.Lock()
	l.hears = false
	h.eachOf(l, h.startPolling)
	h.mu.Unlock()
	select {
	case <-time.After(reconnectWait):
	case <-ctx.Done():
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.links, l.node)
	h.eachOf(l, h.unplace)
}

func (h *Hub) dispatch(l *link, notices []driver.Notice) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, notice := range notices {
		s := h.byTopic[notice.Topic]
		switch {
		case notice.Kind == driver.Pong && !l.hears:
			l.hears = true
			h.eachOf(l, h.confirm)
		case s == nil || s.link != l:
		case notice.Kind == driver.Changed && !s.hears():
			s.check(false) // the notices before it may be missing, which say whose its entries are
		case notice.Kind == driver.Changed:
			for _, to := range s.to {
				to.Changed(notice)
			}
		case notice.Kind == driver.Subscribed:
			s.inEffect = true
			h.confirm(s)
		case notice.Kind == driver.Dropped:
			s.settled = time.Now().Add(reconnectWait) // the driver needs time to learn where it belongs
			h.unplace(s)
		}
	}
}

func (h *Hub) poll(stopsToo bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	for s := range h.polled {
		if now.Before(s.settled) || (s.topic.Stops && !stopsToo) {
			continue
		}
		s.check(false)
		if s.hears() {
			delete(h.polled, s)
		}
	}
}

func (h *Hub) remind() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range h.byTopic {
		s.check(true)
	}
}

// The methods below are called with the lock held.

func (h *Hub) eachOf(l *link, visit func(*subscription)) {
	for _, s := range h.byTopic {
		if s.link == l {
			visit(s)
		}
	}
}

func (h *Hub) unplace(s *subscription) {
	s.link, s.inEffect = nil, false
	h.startPolling(s)
}

func (h *Hub) startPolling(s *subscription) {
	h.polled[s] = struct{}{}
	signal(h.work)
}

// confirm has a subscriber catch up, if it now hears. A follower is polled once
// more, for a change whose writer did not yet know that anyone follows.
func (h *Hub) confirm(s *subscription) {
	if !s.hears() {
		return
	}
	s.check(false)
	if s.topic.Stops {
		delete(h.polled, s)
	} else {
		s.settled = time.Now().Add(pollEvery)
		h.startPolling(s)
	}
}

// signal wakes the receiver of c, which has a buffer of one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
