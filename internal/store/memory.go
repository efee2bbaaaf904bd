package store

import (
	"context"
	"sync"
	"time"
)

// What a stream, an event and an evicted stream's key cost beyond their bytes, roughly.
const (
	streamOverhead   = 1 << 10
	eventOverhead    = 48
	spentKeyOverhead = 384
)

// Memory is a Backend in the process's own memory. It needs no lease, since it
// dies with its producers.
type Memory struct {
	hub Hub

	mu      sync.Mutex
	ledger  ledger
	streams map[string]*memoryStream
	keys    map[string]string // to a stream's id, which is not in streams if it was evicted
	evicted map[string]bool   // the ids that such keys point to
	names   nameTable
	opened  map[string]*memoryStream // the last under each name
}

// NewMemory returns a store that holds at most limit bytes.
func NewMemory(limit int64) *Memory {
	return &Memory{
		ledger:  ledger{limit: limit, accounts: map[string]*account{}},
		streams: map[string]*memoryStream{},
		keys:    map[string]string{},
		evicted: map[string]bool{},
		names:   nameTable{},
		opened:  map[string]*memoryStream{},
	}
}

// Begin implements Backend.
func (m *Memory) Begin(_ context.Context, run Run) (Producer, string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch id, taken := m.keys[run.Key]; {
	case taken && m.streams[id] == nil:
		return nil, "", ErrGone
	case taken:
		return nil, id, nil
	case m.streams[run.ID] != nil, m.evicted[run.ID]:
		return nil, run.ID, nil
	case run.Alone && len(m.names[run.Name]) > 0:
		return nil, "", ErrNameTaken
	case m.ledger.running(run.Owner) >= run.MaxPerOwner:
		return nil, "", ErrOwnerLimit
	case !m.ledger.admits(run.Owner):
		return nil, "", ErrFull
	}

	s := &memoryStream{store: m, run: run, stop: make(chan struct{}, 1), read: time.Now()}
	m.ledger.open(s)
	if !m.grow(s, streamOverhead) {
		m.ledger.remove(s)
		return nil, "", ErrFull
	}
	m.streams[run.ID] = s
	if run.Key != "" {
		m.keys[run.Key] = run.ID
	}
	if run.Name != "" {
		m.names.take(s)
	}
	return s, "", nil
}

// FindKey implements Backend.
func (m *Memory) FindKey(_ context.Context, key string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	id, ok := m.keys[key]
	if !ok {
		return "", ErrGone
	}
	return id, nil
}

// FindName implements Backend.
func (m *Memory) FindName(_ context.Context, name string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.names.newest(name)
}

// RunsNamed implements Backend.
func (m *Memory) RunsNamed(_ context.Context, name string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.names.all(name), nil
}

// LastOpened implements Backend.
func (m *Memory) LastOpened(_ context.Context, name string) (string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.opened[name]
	if s == nil {
		return "", ErrGone
	}
	return s.run.ID, nil
}

// Describe implements Backend.
func (m *Memory) Describe(_ context.Context, id string) (Info, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.streams[id]
	if s == nil {
		return Info{}, ErrGone
	}
	return Info{Progress: s.progress(), Owner: s.run.Owner, Request: s.run.Request, Bare: s.run.Bare, ByByte: s.byByte, Header: s.header}, nil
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
	return s.page(after), nil
}

// Watch implements Backend.
func (m *Memory) Watch(id string) (<-chan struct{}, func()) { return m.hub.Watch(id) }

// NoteReader implements Backend.
func (m *Memory) NoteReader(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.streams[id]; s != nil {
		s.read = time.Now()
	}
}

// NoteResume implements Backend.
func (m *Memory) NoteResume(id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.streams[id]; s != nil {
		s.resumes++
	}
}

// Stop implements Backend.
func (m *Memory) Stop(_ context.Context, id string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.streams[id]
	if s == nil || s.state != Running || s.interrupted != nil {
		return nil
	}
	s.interrupt(ErrStopped)
	if !s.run.Grace {
		m.end(s, Partial)
	}
	m.hub.Wake(id)
	return nil
}

// Ping implements Backend.
func (m *Memory) Ping(context.Context) error { return nil }

// Stats implements Backend.
func (m *Memory) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Stats{Bytes: m.ledger.used, Limit: m.ledger.limit}
}

// The methods below are called with the lock held.

// grow gives a stream more bytes. If the store is full, whoever holds most pays for them.
func (m *Memory) grow(s *memoryStream, size int64) bool {
	if !m.ledger.fits(size) && s.size+size <= m.ledger.limit {
		payer := m.ledger.payer(s.account, size)
		for !m.ledger.fits(size) {
			victim := payer.nextVictim()
			if victim == nil || victim == s {
				break
			}
			m.evict(victim)
		}
	}
	if !m.ledger.fits(size) {
		return false
	}
	m.ledger.charge(s, size)
	return true
}

func (m *Memory) end(s *memoryStream, state State) {
	s.state = state
	m.ledger.finish(s)
	if s.header == nil {
		delete(m.keys, s.run.Key)
		s.run.Key = "" // another run may take it
	}
	if s.header == nil && !s.progress().Stopped {
		m.forget(s)
	} else {
		s.expires = time.Now().Add(s.run.Keep)
		s.expiry = time.AfterFunc(s.run.Keep, func() { m.expire(s) })
	}
	m.hub.Wake(s.run.ID)
}

// evict forgets a stream before its time. Its key stays taken until then, or a
// client that asked again would pay for a second run.
func (m *Memory) evict(s *memoryStream) {
	if s.state == Running {
		s.interrupt(ErrFull)
		m.end(s, Partial)
	}
	s.expiry.Stop()
	m.forget(s)
	m.hub.Wake(s.run.ID)

	id, key, owner := s.run.ID, s.run.Key, s.run.Owner
	if key == "" {
		return
	}
	m.keys[key] = id
	m.evicted[id] = true
	m.ledger.adjust(owner, spentKeyOverhead)
	time.AfterFunc(time.Until(s.expires), func() { m.expireKey(id, key, owner) })
}

func (m *Memory) forget(s *memoryStream) {
	delete(m.streams, s.run.ID)
	delete(m.keys, s.run.Key)
	if m.opened[s.run.Name] == s {
		delete(m.opened, s.run.Name)
	}
	m.ledger.remove(s)
	s.events = nil // its producer may live on
	s.ends = nil
	s.trailer = nil
}

// expire and expireKey are called by timers, and take the lock themselves.
func (m *Memory) expire(s *memoryStream) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.streams[s.run.ID] == s { // it may have been evicted while the timer fired
		m.forget(s)
	}
}

func (m *Memory) expireKey(id, key, owner string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.keys, key)
	delete(m.evicted, id)
	m.ledger.adjust(owner, -spentKeyOverhead)
}
