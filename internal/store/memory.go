package store

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// What a stream and an event cost beyond their bytes, roughly.
const (
	streamOverhead = 1 << 10
	eventOverhead  = 48
)

// Memory is a Backend in the process's own memory. It needs no lease, since it
// dies with its producers.
type Memory struct {
	limit int64
	hub   Hub

	mu      sync.Mutex
	used    int64
	streams map[string]*memoryStream
	keys    map[string]string // to a stream's id
	names   map[string]string // to a stream's id
	running map[string]int    // by owner
}

type memoryStream struct {
	store *Memory
	run   Run
	stop  chan struct{}

	// Guarded by store.mu.
	header  http.Header
	events  [][]byte
	size    int64
	state   State
	stopped bool
	read    time.Time
}

// NewMemory returns a store that holds at most limit bytes.
func NewMemory(limit int64) *Memory {
	return &Memory{limit: limit, streams: map[string]*memoryStream{}, keys: map[string]string{}, names: map[string]string{}, running: map[string]int{}}
}

// Begin implements Backend.
func (m *Memory) Begin(_ context.Context, run Run) (Producer, string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch id, taken := m.keys[run.Key]; {
	case taken:
		return nil, id, nil
	case m.running[run.Owner] >= run.MaxPerOwner:
		return nil, "", ErrOwnerLimit
	case m.used+streamOverhead > m.limit-m.limit/4:
		return nil, "", ErrFull // the last quarter is for running streams to finish in
	}
	s := &memoryStream{store: m, run: run, stop: make(chan struct{}, 1), size: streamOverhead, read: time.Now()}
	m.streams[run.ID] = s
	m.running[run.Owner]++
	m.used += s.size
	if run.Key != "" {
		m.keys[run.Key] = run.ID
	}
	if run.Name != "" {
		m.names[run.Name] = run.ID
	}
	return s, "", nil
}

// FindKey implements Backend.
func (m *Memory) FindKey(_ context.Context, key string) (string, error) { return m.find(m.keys, key) }

// FindName implements Backend.
func (m *Memory) FindName(_ context.Context, name string) (string, error) {
	return m.find(m.names, name)
}

func (m *Memory) find(ids map[string]string, digest string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	id, ok := ids[digest]
	if !ok {
		return "", ErrGone
	}
	return id, nil
}

// NoteReader implements Backend.
func (m *Memory) NoteReader(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.streams[id]; s != nil {
		s.read = time.Now()
	}
}

// Ping implements Backend.
func (m *Memory) Ping(context.Context) error { return nil }

// Stats implements Backend.
func (m *Memory) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Stats{Bytes: m.used, Limit: m.limit}
}

// Describe implements Backend.
func (m *Memory) Describe(_ context.Context, id string) (Info, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.streams[id]
	if s == nil {
		return Info{}, ErrGone
	}
	return Info{Progress: s.progress(), Owner: s.run.Owner, Request: s.run.Request, Bare: s.run.Bare, Header: s.header}, nil
}

// Read implements Backend.
func (m *Memory) Read(_ context.Context, id string, after int64) (Page, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.streams[id]
	if s == nil {
		return Page{}, ErrGone
	}
	s.read = time.Now()
	rest := s.events[min(after, int64(len(s.events))):]
	return Page{Progress: s.progress(), Events: FirstPage(rest)}, nil
}

// Watch implements Backend.
func (m *Memory) Watch(id string) (<-chan struct{}, func()) { return m.hub.Watch(id) }

// Stop implements Backend.
func (m *Memory) Stop(_ context.Context, id string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.streams[id]
	if s == nil || s.state != Running || s.stopped {
		return nil
	}
	s.stopped = true
	if !s.run.Grace {
		s.end(Partial)
	}
	s.stop <- struct{}{}
	m.hub.Wake(id)
	return nil
}

func (s *memoryStream) progress() Progress {
	return Progress{State: s.state, Count: int64(len(s.events)), Stopped: s.stopped}
}

// whyEnded is the error for a producer that may go no further.
func (s *memoryStream) whyEnded() error {
	if s.stopped {
		return ErrStopped
	}
	return ErrEnded
}

func (s *memoryStream) Open(_ context.Context, header http.Header) error {
	return s.change(0, func() { s.header = header })
}

func (s *memoryStream) Append(events [][]byte) error {
	var size int64
	for _, e := range events {
		size += int64(cap(e)) + eventOverhead
	}
	return s.change(size, func() { s.events = append(s.events, events...) })
}

// change applies an edit that takes size bytes to a running stream, and wakes its readers.
func (s *memoryStream) change(size int64, edit func()) error {
	m := s.store
	defer m.hub.Wake(s.run.ID)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case s.state != Running:
		return s.whyEnded()
	case m.used+size > m.limit:
		return ErrFull
	}
	m.used += size
	s.size += size
	edit()
	return nil
}

func (s *memoryStream) Renew(context.Context) (time.Duration, error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.state != Running || s.stopped {
		return 0, s.whyEnded()
	}
	return time.Since(s.read), nil
}

func (s *memoryStream) Stopped() <-chan struct{} { return s.stop }

func (s *memoryStream) Release(context.Context) error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.store.names[s.run.Name] == s.run.ID {
		delete(s.store.names, s.run.Name)
	}
	return nil
}

func (s *memoryStream) Finish(_ context.Context, complete bool) error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	switch {
	case s.state != Running:
		return s.whyEnded()
	case complete:
		s.end(Complete)
	default:
		s.end(Partial)
	}
	return nil
}

// end and forget are called with the lock held.
func (s *memoryStream) end(state State) {
	m := s.store
	s.state = state
	if m.running[s.run.Owner]--; m.running[s.run.Owner] == 0 {
		delete(m.running, s.run.Owner)
	}
	if s.header == nil {
		s.forget()
	} else {
		time.AfterFunc(s.run.Keep, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			s.forget()
		})
	}
	m.hub.Wake(s.run.ID)
}

func (s *memoryStream) forget() {
	delete(s.store.streams, s.run.ID)
	delete(s.store.keys, s.run.Key)
	s.store.used -= s.size
}
