package engine

import (
	"sync"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// views has a view of each stream that this process produces or watches. It follows
// those that are watched, and of which no producer here has the last word.
type views struct {
	db      *database
	notices *notices
	hub     store.Hub // its topics are stream ids

	mu   sync.RWMutex
	byID map[string]*view
}

// find returns nil unless the stream is produced or watched.
func (s *views) find(id string) *view {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byID[id]
}

// producer returns nil unless this process produces the stream.
func (s *views) producer(id string) *producer {
	if v := s.find(id); v != nil {
		return v.producer.Load()
	}
	return nil
}

func (s *views) attach(p *producer) {
	s.change(p.run.ID, func(v *view) {
		p.view = v
		v.restart(p)
	})
}

func (s *views) detach(p *producer) {
	s.change(p.run.ID, func(v *view) {
		switch {
		case v.producer.Load() != p: // a later run has its id
		case p.cutOff.Err() != nil:
			v.restart(nil) // the database has the last word on a stream whose readers were cut off
		default:
			v.producer.Store(nil)
		}
	})
}

func (s *views) watch(id string) (changed <-chan struct{}, release func()) {
	changed, leaveHub := s.hub.Watch(id)
	s.change(id, func(v *view) {
		v.watchers.Add(1)
		if v.producer.Load() == nil && v.isFinal() {
			v.restart(nil) // it may have expired while a reader was stuck, and its id be another stream's
		}
	})
	return changed, func() {
		leaveHub()
		s.change(id, func(v *view) { v.watchers.Add(-1) })
	}
}

// change edits who uses a view. It makes the view if need be, and then follows, leaves or drops it.
func (s *views) change(id string, edit func(*view)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	v := s.byID[id]
	if v == nil {
		v = &view{id: id, db: s.db, hub: &s.hub}
		s.byID[id] = v
	}
	edit(v)

	produced, watched := v.producer.Load() != nil, v.watchers.Load() > 0
	follow := watched && !produced && !v.isFinal()
	switch {
	case follow && v.following == nil:
		v.following = s.notices.subscribe(driver.Topic{ID: id}, v)
	case !follow && v.following != nil:
		s.notices.unsubscribe(v.following)
		v.following = nil
	}
	if !produced && !watched {
		delete(s.byID, id)
	}
}
