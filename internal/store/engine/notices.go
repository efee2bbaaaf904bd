package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// While no notices of a topic come, followers and producers ask this often.
	pollFollowed = 50 * time.Millisecond
	pollStops    = 250 * time.Millisecond
	// quietCheck is how often a stream that sends nothing is asked about, since no notice tells of a lease that lapses.
	quietCheck = 5 * time.Second
	// reconnectWait is the pause before the topics of a failed connection get another.
	reconnectWait = 100 * time.Millisecond
)

// A subscriber is told of one topic. Its methods must not wait.
type subscriber interface {
	changed(driver.Notice)
	// check says that the subscriber may have missed a change, and should ask the database.
	check(checkReason)
}

type checkReason uint8

const (
	deaf      checkReason = iota // no notices come
	listening                    // they come from now on
	quiet                        // they come, and quietCheck has passed
)

// notices tells subscribers of changes: by one link for each node, and by polling
// while a topic has no link that hears. When a link fails in any way, its topics
// are subscribed afresh, wherever they then belong.
type notices struct {
	*health
	driver driver.Driver
	work   chan struct{}

	mu       sync.Mutex
	byTopic  map[driver.Topic]*subscription
	unplaced map[*subscription]struct{} // they have no link
	polled   map[*subscription]struct{}
	links    map[string]*link // by node
	poll     alarm
}

type subscription struct {
	topic driver.Topic

	// The rest is guarded by notices.mu.
	to       []subscriber // one for each run that has had the id
	link     *link
	inEffect bool
	nextPoll time.Time
}

func (s *subscription) hears() bool { return s.link != nil && s.link.hears && s.inEffect }

func (s *subscription) check(reason checkReason) {
	for _, to := range s.to {
		to.check(reason)
	}
}

func (s *subscription) changed(notice driver.Notice) {
	if !s.hears() {
		notice.Entries = nil // the notices before it may be missing, which say whose they are
	}
	for _, to := range s.to {
		to.changed(notice)
	}
}

func newNotices(d driver.Driver, h *health) *notices {
	n := &notices{
		health: h, driver: d, work: make(chan struct{}, 1), byTopic: map[driver.Topic]*subscription{},
		unplaced: map[*subscription]struct{}{}, polled: map[*subscription]struct{}{}, links: map[string]*link{},
	}
	n.poll = alarm{mu: &n.mu, ring: n.pollDue}
	return n
}

// subscribe has a subscriber told of a topic, until cancel is called. It does not wait for the database.
func (n *notices) subscribe(topic driver.Topic, to subscriber) (cancel func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.byTopic[topic]
	if s == nil {
		s = &subscription{topic: topic}
		n.byTopic[topic] = s
		n.unplace(s)
		signal(n.work)
	}
	s.to = append(s.to, to)
	n.confirm(s)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if s.to = slices.DeleteFunc(s.to, func(other subscriber) bool { return other == to }); len(s.to) == 0 {
			n.remove(s)
		}
	}
}

// run gives each topic to the link of its node, until the engine is closed.
func (n *notices) run() {
	var links sync.WaitGroup
	defer links.Wait()
	quietTick := time.NewTicker(quietCheck)
	defer quietTick.Stop()
	for {
		select {
		case <-n.work:
			n.placeAll(&links)
		case <-quietTick.C:
			n.checkQuiet()
		case <-n.open.Done():
			return
		}
	}
}

func (n *notices) placeAll(links *sync.WaitGroup) {
	n.mu.Lock()
	unplaced := n.unplaced
	n.unplaced = map[*subscription]struct{}{}
	n.mu.Unlock()
	ctx, cancel := context.WithTimeout(n.open, answerWait)
	defer cancel()
	for s := range unplaced {
		node, err := n.driver.Node(ctx, s.topic.ID)
		n.mu.Lock()
		switch {
		case n.byTopic[s.topic] != s:
		case err != nil:
			n.placeLater(s)
		default:
			if n.links[node] == nil {
				l := newLink(node)
				n.links[node] = l
				links.Go(func() { n.serve(l) })
			}
			s.link = n.links[node]
			s.link.want(s.topic, true)
		}
		n.mu.Unlock()
	}
}

// serve runs a link until it fails, and then takes its topics back.
func (n *notices) serve(l *link) {
	if err := l.run(n.open, n.driver, func(notices []driver.Notice) { n.dispatch(l, notices) }); err != nil {
		n.noteFailure(err)
	}
	n.mu.Lock()
	l.hears = false
	n.eachOf(l, n.pollSoon)
	n.mu.Unlock()
	if !sleep(n.open, reconnectWait) {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.links, l.node)
	n.eachOf(l, n.unplace)
	signal(n.work)
}

func (n *notices) dispatch(l *link, notices []driver.Notice) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, notice := range notices {
		s := n.byTopic[notice.Topic]
		switch {
		case notice.Kind == driver.Pong && !l.hears:
			l.hears = true
			n.eachOf(l, n.confirm)
		case s == nil || s.link != l:
		case notice.Kind == driver.Changed:
			s.changed(notice)
		case notice.Kind == driver.Subscribed:
			s.inEffect = true
			n.confirm(s)
		case notice.Kind == driver.Dropped:
			n.placeLater(s)
		}
	}
}

func (n *notices) checkQuiet() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range n.byTopic {
		if s.hears() {
			s.check(quiet)
		}
	}
}

// The methods below are called with the lock held.

func (n *notices) eachOf(l *link, visit func(*subscription)) {
	for _, s := range n.byTopic {
		if s.link == l {
			visit(s)
		}
	}
}

func (n *notices) remove(s *subscription) {
	if s.link != nil {
		s.link.want(s.topic, false)
	}
	delete(n.byTopic, s.topic)
	delete(n.unplaced, s)
	delete(n.polled, s)
}

func (n *notices) unplace(s *subscription) {
	s.link = nil
	s.inEffect = false
	n.unplaced[s] = struct{}{}
	if _, polled := n.polled[s]; !polled {
		n.pollSoon(s)
	}
}

// placeLater gives the driver time to learn where a topic belongs.
func (n *notices) placeLater(s *subscription) {
	n.unplace(s)
	time.AfterFunc(reconnectWait, func() { signal(n.work) })
}

// confirm has a subscriber catch up, if it now hears. A follower is polled once
// more, for a change whose writer did not yet know that anyone follows.
func (n *notices) confirm(s *subscription) {
	if !s.hears() {
		return
	}
	s.check(listening)
	if s.topic.Stops {
		delete(n.polled, s)
	} else {
		n.pollSoon(s)
	}
}

// pollSoon sets a time on a grid, so that the polls of many topics share a batch.
func (n *notices) pollSoon(s *subscription) {
	every := pollFollowed
	if s.topic.Stops {
		every = pollStops
	}
	now := time.Now()
	due := now.Add(every + every/2)
	s.nextPoll = due.Add(-due.Sub(due.Truncate(every)))
	n.polled[s] = struct{}{}
	n.poll.setIfSooner(s.nextPoll)
}

func (n *notices) pollDue() {
	if n.open.Err() != nil {
		return
	}
	now := time.Now()
	for s := range n.polled {
		switch {
		case s.nextPoll.After(now):
			n.poll.setIfSooner(s.nextPoll)
		case s.hears():
			s.check(listening)
			delete(n.polled, s)
		default:
			s.check(deaf)
			n.pollSoon(s)
		}
	}
}
