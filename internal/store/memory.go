package store

import (
	"context"
	"sync"
	"time"
)

// What a stream, an event and an evicted stream's id and key cost beyond their bytes, roughly.
const (
	streamOverhead  = 1 << 10
	eventOverhead   = 48
	evictedOverhead = 384
)

// Memory is a Backend in the process's own memory. It needs no lease, since it
// dies with its producers.
type Memory struct {
	earlyStops EarlyStops

	mu      sync.Mutex
	ledger  ledger
	streams map[string]*memoryStream
	keys    map[string]string // to a stream's id, which is not in streams if it was evicted
	evicted map[string]bool   // the ids of such streams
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
	case !m.admit(run.Owner):
		return nil, "", ErrFull
	}

	s := &memoryStream{store: m, run: run, alert: make(chan struct{}, 1), read: time.Now()}
	m.ledger.open(s)
	if !m.grow(s, streamOverhead) {
		m.ledger.remove(s)
		return nil, "", ErrFull
	}
	m.streams[run.ID] = s
	if run.Key != "" {
		m.keys[run.Key] = run.ID
	}
	if run.Chosen && m.earlyStops.Has(run.ID, run.Owner) {
		s.interrupt(ErrStopped)
		m.end(s, Partial)
		return nil, "", ErrStopped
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
	if s := m.names.newest(name); s != nil && !m.idIsReused(s) {
		return s.run.ID, nil
	}
	return "", ErrGone
}

// RunsNamed implements Backend.
func (m *Memory) RunsNamed(_ context.Context, name string) (ids []string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, holder := range m.names[name] {
		if !m.idIsReused(holder.stream) {
			ids = append(ids, holder.stream.run.ID)
		}
	}
	return ids, nil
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

// Find implements Backend.
func (m *Memory) Find(_ context.Context, id string) (Stream, Info, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.streams[id]
	if s == nil {
		return nil, Info{}, ErrGone
	}
	return s, s.info(), nil
}

// StopEarly implements Backend.
func (m *Memory) StopEarly(_ context.Context, id, owner string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.streams[id]; s != nil && s.run.Owner == owner {
		m.stop(s)
		return nil
	}
	return m.earlyStops.Add(id, owner)
}

// Observe implements Backend. No run is ever lost, since the store dies with them.
func (m *Memory) Observe(Observer) (cancel func()) { return func() {} }

// Ping implements Backend.
func (m *Memory) Ping(context.Context) error { return nil }

// Stats implements Backend.
func (m *Memory) Stats() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Stats{Bytes: m.ledger.used, Limit: m.ledger.limit}
}

// The methods below are called with the lock held.

// idIsReused reports whether a run, which may hold its name for longer than its stream is kept, has lost its id to another.
func (m *Memory) idIsReused(s *memoryStream) bool { return s.gone && m.streams[s.run.ID] != nil }

// admit reports whether an owner may begin a stream, after making room if need be.
func (m *Memory) admit(owner string) bool {
	m.evictDelivered(owner, streamOverhead+m.ledger.reserve())
	return m.ledger.admits(owner)
}

// evictDelivered evicts streams that were read to their end, until size bytes are free.
func (m *Memory) evictDelivered(owner string, size int64) {
	for !m.ledger.fits(size) {
		victim := m.ledger.nextDelivered(owner)
		if victim == nil {
			return
		}
		m.evict(victim)
	}
}

// grow gives a stream more bytes. If the store is full of streams that are still needed, whoever holds most pays.
func (m *Memory) grow(s *memoryStream, size int64) bool {
	m.evictDelivered(s.run.Owner, size)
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
		s.checkDelivered()
	}
	s.watchers.Wake()
}

func (m *Memory) stop(s *memoryStream) {
	if s.state != Running || s.interrupted != nil {
		return
	}
	s.interrupt(ErrStopped)
	if !s.run.Grace {
		m.end(s, Partial)
	}
	s.watchers.Wake()
}

// evict forgets a stream before its time. Its id and key stay taken until then, or a client
// that asked again would pay for a second run, and one that resumed could meet another's.
func (m *Memory) evict(s *memoryStream) {
	if s.state == Running {
		s.interrupt(ErrFull)
		m.end(s, Partial)
	}
	s.expiry.Stop()
	m.forget(s)

	id, key, owner := s.run.ID, s.run.Key, s.run.Owner
	if key != "" {
		m.keys[key] = id
	}
	m.evicted[id] = true
	m.ledger.adjust(owner, evictedOverhead)
	time.AfterFunc(time.Until(s.expires), func() { m.expireEvicted(id, key, owner) })
}

func (m *Memory) forget(s *memoryStream) {
	delete(m.streams, s.run.ID)
	delete(m.keys, s.run.Key)
	if m.opened[s.run.Name] == s {
		delete(m.opened, s.run.Name)
	}
	m.ledger.remove(s)
	s.gone = true
	s.watchers.Wake()
	s.events = nil // its producer and its readers may live on
	s.ends = nil
	s.trailer = nil
}

// expire and expireEvicted are called by timers, and take the lock themselves.
func (m *Memory) expire(s *memoryStream) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !s.gone { // it may have been evicted while the timer fired
		m.forget(s)
	}
}

func (m *Memory) expireEvicted(id, key, owner string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.keys, key)
	delete(m.evicted, id)
	m.ledger.adjust(owner, -evictedOverhead)
}
