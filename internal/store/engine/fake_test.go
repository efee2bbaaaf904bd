package engine_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// A row is a run in a fake database. It is a value, so that a copy of the table is a snapshot.
type row struct {
	*driver.Run
	format                   driver.Format
	header, trailer          []byte
	entries                  []driver.Entry
	leaseEnd, nameEnd, until time.Time
	read, followedUntil      time.Time
	begun, opened            int // places in the order of all runs
	complete, stopped        bool
	keyFree, replaced, gone  bool
	accounted                bool // by Finish or by Claim
	resumes                  int64
}

func (r row) running() bool { return time.Now().Before(r.leaseEnd) }
func (r row) kept() bool    { return !r.gone && time.Now().Before(r.until) }
func (r row) visible() bool { return r.kept() && (r.running() || r.header != nil || r.stopped) }

func (r row) progress() store.Progress {
	p := store.Progress{State: store.Partial, Stopped: r.stopped}
	if len(r.entries) > 0 {
		p.Count = r.entries[len(r.entries)-1].End
	}
	if r.complete {
		p.State = store.Complete
	} else if r.running() {
		p.State = store.Running
	}
	return p
}

// A fate is what becomes of one item.
type fate int

const (
	served fate = iota
	busy
	failedBefore
	failedAfter // it takes effect, and its answer is lost
)

// How a fake database tells of changes.
type noticeStyle string

const (
	withEntries    noticeStyle = "notices with entries"
	whileFollowed  noticeStyle = "bare notices"
	withoutNotices noticeStyle = "no notices"
)

var errDown = errors.New("the fake database is down")

// A fake is a driver.Driver in memory, which goes wrong as a test says. Set its fields before it is used.
type fake struct {
	style noticeStyle
	// delay gives how long a batch is on its way, which no context shortens.
	delay func(method string, items int) time.Duration
	fate  func(method string, item any) fate

	mu        sync.Mutex
	rows      map[string]row  // by token
	undone    map[string]bool // by token
	completed map[string]bool // by id, and never lost
	order     int
	listeners map[*fakeListener]bool
	trips     map[string]int
	down      bool
	unswept   int
}

func newFake(style noticeStyle) *fake {
	return &fake{
		style: style, rows: map[string]row{}, undone: map[string]bool{}, completed: map[string]bool{}, listeners: map[*fakeListener]bool{}, trips: map[string]int{},
		delay: func(string, int) time.Duration { return 0 }, fate: func(string, any) fate { return served },
	}
}

func (f *fake) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fake) tripsOf(method string) (n int) {
	f.locked(func() { n = f.trips[method] })
	return n
}

func (f *fake) setDown(down bool) {
	f.locked(func() {
		f.down = down
		for l := range f.listeners {
			l.Interrupt()
		}
	})
}

// snapshot returns a function that loses all writes made since.
func (f *fake) snapshot() (restore func()) {
	var saved map[string]row
	f.locked(func() { saved = maps.Clone(f.rows) })
	return func() { f.locked(func() { f.rows = saved }) }
}

func serve[In, Out any](f *fake, method string, items []In, answer driver.Answer[Out], do func(In) (Out, error)) (failure error) {
	f.locked(func() { f.trips[method]++ })
	time.Sleep(f.delay(method, len(items)))
	for i, item := range items {
		var out Out
		var err error
		fate := failedBefore
		f.locked(func() {
			if !f.down {
				fate = f.fate(method, item)
			}
			if fate == served || fate == failedAfter {
				out, err = do(item)
			}
		})
		switch fate {
		case served:
			answer(i, out, err)
		case failedBefore, failedAfter:
			failure = errDown
		case busy:
		}
	}
	return failure
}

// find returns the rows that match, oldest first.
func (f *fake) find(match func(row) bool) (found []row) {
	for _, r := range f.rows {
		if match(r) {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, func(a, b row) int { return a.begun - b.begun })
	return found
}

func (f *fake) withID(id string) row {
	for _, r := range f.rows {
		if r.ID == id && r.kept() {
			return r
		}
	}
	return row{}
}

func (f *fake) withKey(key string) []row {
	return f.find(func(r row) bool { return key != "" && r.Key == key && r.kept() && !r.keyFree })
}

func (f *fake) named(name string) []row {
	return f.find(func(r row) bool { return name != "" && r.Name == name && time.Now().Before(r.nameEnd) })
}

func (f *fake) save(r row, notice driver.Notice) {
	f.rows[r.Token] = r
	notice.Topic.ID = r.ID
	if f.style == whileFollowed {
		notice.Entries = nil
		if !notice.Topic.Stops && !time.Now().Before(r.followedUntil) {
			return
		}
	}
	for l := range f.listeners {
		l.tell(notice)
	}
}

func (r *row) renew() {
	r.leaseEnd = time.Now().Add(r.Lease)
	r.nameEnd, r.until = r.leaseEnd, r.leaseEnd.Add(r.Keep)
}

func (f *fake) Begin(_ context.Context, runs []*driver.Run, answer driver.Answer[string]) error {
	return serve(f, "Begin", runs, answer, func(run *driver.Run) (string, error) {
		holders := f.withKey(run.Key)
		switch {
		case f.rows[run.Token].kept():
			return "", nil
		case f.undone[run.Token]:
			return "", store.ErrEnded
		case len(holders) > 0 && !holders[0].visible():
			return "", store.ErrGone
		case len(holders) > 0:
			return holders[0].ID, nil
		case f.withID(run.ID).kept():
			return run.ID, nil
		case run.Alone && len(f.named(run.Name)) > 0:
			return "", store.ErrNameTaken
		case len(f.find(func(r row) bool { return r.Owner == run.Owner && r.running() })) >= run.MaxPerOwner:
			return "", store.ErrOwnerLimit
		}
		f.order++
		r := row{Run: run, format: driver.Events, begun: f.order, read: time.Now()}
		r.renew()
		f.rows[run.Token] = r
		return "", nil
	})
}

func (f *fake) Open(_ context.Context, openings []driver.Opening, answer driver.Answer[driver.None]) error {
	return serve(f, "Open", openings, answer, func(o driver.Opening) (none driver.None, err error) {
		r := f.rows[o.Token]
		if !r.running() {
			return none, store.ErrEnded
		}
		f.order++
		r.format, r.header, r.opened = o.Format, o.Header, f.order
		f.save(r, driver.Notice{})
		return none, nil
	})
}

func (f *fake) Append(_ context.Context, additions []driver.Addition, answer driver.Answer[driver.Added]) error {
	return serve(f, "Append", additions, answer, f.add)
}

func (f *fake) add(a driver.Addition) (driver.Added, error) {
	r := f.rows[a.Token]
	switch count := r.progress().Count; {
	case !r.running() || count < a.After:
		return driver.Added{}, store.ErrEnded
	case count == a.After:
		r.entries = append(slices.Clip(r.entries), a.Entries...)
		f.save(r, driver.Notice{Entries: a.Entries})
	}
	followed := f.style != withEntries && time.Now().Before(r.followedUntil)
	for l := range f.listeners {
		followed = followed || l.topics[driver.Topic{ID: a.ID}]
	}
	return driver.Added{Followed: followed}, nil
}

func (f *fake) Renew(_ context.Context, renewals []driver.Renewal, answer driver.Answer[driver.Renewed]) error {
	return serve(f, "Renew", renewals, answer, func(renewal driver.Renewal) (driver.Renewed, error) {
		r, ok := f.rows[renewal.Token]
		held := r.running() && r.progress().Count >= renewal.Position
		if held {
			r.renew()
		} else if renewal.NameOnly && time.Now().Before(r.nameEnd) {
			r.nameEnd = time.Now().Add(renewal.Lease)
		}
		if ok {
			f.rows[renewal.Token] = r
		}
		if !held {
			return driver.Renewed{Stopped: r.stopped}, nil
		}
		return driver.Renewed{Held: true, Stopped: r.stopped, Unread: time.Since(r.read)}, nil
	})
}

func (f *fake) Finish(_ context.Context, endings []driver.Ending, answer driver.Answer[driver.Finished]) error {
	return serve(f, "Finish", endings, answer, func(e driver.Ending) (driver.Finished, error) {
		if e.Last != nil {
			_, _ = f.add(*e.Last)
		}
		r, ok := f.rows[e.Token]
		f.undone[e.Token] = f.undone[e.Token] || e.Undo
		if !r.kept() {
			if r.accounted = true; ok {
				f.rows[e.Token] = r
			}
			return driver.Finished{}, store.ErrGone
		}
		if r.running() && r.progress().Count == e.Position {
			r.complete, r.trailer = e.Complete, e.Trailer
			f.completed[r.ID] = e.Complete
		}
		r.leaseEnd, r.until = time.Time{}, time.Now().Add(r.Keep)
		r.stopped, r.accounted = r.stopped || e.Stopped, true
		r.keyFree, r.gone = !e.Opened, !e.Opened && !r.stopped
		if e.Undo {
			r.nameEnd = time.Time{}
		}
		f.save(r, driver.Notice{})
		if !r.visible() {
			return driver.Finished{}, store.ErrGone
		}
		return driver.Finished{Progress: r.progress(), Resumes: r.resumes}, nil
	})
}

func (f *fake) Release(_ context.Context, releases []driver.Release, answer driver.Answer[driver.None]) error {
	return serve(f, "Release", releases, answer, func(release driver.Release) (none driver.None, err error) {
		for _, r := range f.named(release.Name) {
			if r.Token == release.Token {
				r.nameEnd = time.Time{}
			}
			r.replaced = r.replaced || (release.Opened && r.begun < f.rows[release.Token].begun)
			f.rows[r.Token] = r
		}
		return none, nil
	})
}

func (f *fake) Stop(_ context.Context, runs []driver.RunID, answer driver.Answer[bool]) error {
	return serve(f, "Stop", runs, answer, func(run driver.RunID) (bool, error) {
		r := f.rows[run.Token]
		if !r.running() {
			return false, nil
		}
		r.stopped = true
		if !r.Grace {
			r.leaseEnd = time.Now()
		}
		f.save(r, driver.Notice{})
		f.save(r, driver.Notice{Topic: driver.Topic{Stops: true}})
		return true, nil
	})
}

func (f *fake) Read(_ context.Context, queries []driver.Query, answer driver.Answer[driver.Stream]) error {
	return serve(f, "Read", queries, answer, func(q driver.Query) (driver.Stream, error) {
		r := f.withID(q.ID)
		if !r.visible() {
			return driver.Stream{}, store.ErrGone
		}
		if q.Reader {
			r.read = time.Now()
		}
		if q.Resumed {
			r.resumes++
		}
		if q.Follow {
			r.followedUntil = time.Now().Add(driver.FollowFor)
		}
		f.rows[r.Token] = r
		if q.Wake == r.Token {
			f.save(r, driver.Notice{Topic: driver.Topic{Stops: true}})
		}
		s := driver.Stream{
			Progress: r.progress(), Format: r.format, Token: r.Token, Owner: r.Owner, Request: r.Request,
			Bare: r.Bare, Opened: r.header != nil, Header: r.header, Trailer: r.trailer,
		}
		left := q.MaxBytes
		for _, entry := range r.entries {
			if entry.End <= q.After {
				continue
			}
			if len(entry.Data) > left && len(s.Entries) == 0 && q.MaxBytes > 0 {
				s.Oversize = len(entry.Data)
			}
			if left -= len(entry.Data); left < 0 || len(s.Entries) == store.PageEvents {
				break
			}
			s.Entries = append(s.Entries, driver.Entry{End: entry.End, Data: slices.Clone(entry.Data)})
		}
		return s, nil
	})
}

func (f *fake) Find(_ context.Context, lookups []driver.Lookup, answer driver.Answer[[]string]) error {
	return serve(f, "Find", lookups, answer, func(l driver.Lookup) (ids []string, err error) {
		found := f.named(l.Digest)
		switch l.Kind {
		case driver.FindKey:
			found = f.withKey(l.Digest)
		case driver.FindName:
			found = slices.DeleteFunc(found[max(len(found)-1, 0):], func(r row) bool { return r.replaced })
		case driver.LastOpened:
			found = f.find(func(r row) bool { return r.Name == l.Digest && r.header != nil })
			slices.SortFunc(found, func(a, b row) int { return b.opened - a.opened })
		case driver.RunsNamed:
		}
		for _, r := range found {
			if now := f.withID(r.ID); !now.kept() || now.Token == r.Token {
				ids = append(ids, r.ID)
			}
		}
		return ids, nil
	})
}

func (f *fake) Lost(context.Context) (lost []driver.RunID, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down {
		return nil, errDown
	}
	for _, r := range f.find(func(r row) bool { return !r.accounted && time.Since(r.leaseEnd) > driver.LostAfter }) {
		lost = append(lost, driver.RunID{ID: r.ID, Token: r.Token, Owner: r.Owner})
	}
	return lost[:min(len(lost), driver.MaxBatch)], nil
}

func (f *fake) Claim(_ context.Context, runs []driver.RunID, answer driver.Answer[bool]) error {
	return serve(f, "Claim", runs, answer, func(run driver.RunID) (bool, error) {
		r, ok := f.rows[run.Token]
		if !ok || r.accounted {
			return false, nil
		}
		r.accounted = true
		f.rows[run.Token] = r
		return true, nil
	})
}

func (f *fake) Sweep(context.Context) (more bool, err error) {
	f.locked(func() {
		f.unswept = max(f.unswept-1, 0)
		more = f.unswept > 0
		if f.down {
			err = errDown
		}
	})
	return more, err
}

func (f *fake) Ping(context.Context) error {
	time.Sleep(f.delay("Ping", 1))
	return nil
}

func (f *fake) Node(context.Context, string) (string, error) { return "", nil }

func (f *fake) Listen(context.Context, string) (driver.Listener, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.down {
		return nil, errDown
	}
	l := &fakeListener{fake: f, topics: map[driver.Topic]bool{}, notices: make(chan driver.Notice, 1000)}
	l.open, l.cancel = context.WithCancel(context.Background())
	f.listeners[l] = true
	return l, nil
}

type fakeListener struct {
	fake    *fake
	topics  map[driver.Topic]bool
	notices chan driver.Notice
	open    context.Context
	cancel  context.CancelFunc
}

func (l *fakeListener) tell(n driver.Notice) {
	if l.fake.style == withoutNotices {
		return
	}
	select {
	case l.notices <- n:
	default:
		l.cancel() // as Redis drops a subscriber that has fallen behind
	}
}

func (l *fakeListener) Subscribe(_ context.Context, join, leave []driver.Topic) (bool, error) {
	if l.fake.style != withEntries {
		return true, nil
	}
	l.fake.mu.Lock()
	defer l.fake.mu.Unlock()
	for _, topic := range leave {
		delete(l.topics, topic)
	}
	for _, topic := range join {
		l.topics[topic] = true
		l.tell(driver.Notice{Kind: driver.Subscribed, Topic: topic})
	}
	return false, nil
}

func (l *fakeListener) Ping(context.Context) error {
	l.tell(driver.Notice{Kind: driver.Pong})
	return nil
}

func (l *fakeListener) Receive(context.Context) ([]driver.Notice, error) {
	select {
	case n := <-l.notices:
		return []driver.Notice{n}, nil
	case <-l.open.Done():
		return nil, errDown
	}
}

func (l *fakeListener) Interrupt() { l.cancel() }
func (l *fakeListener) Close()     { l.fake.locked(func() { delete(l.fake.listeners, l) }) }
