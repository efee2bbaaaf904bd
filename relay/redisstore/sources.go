package redisstore

import (
	"context"
	"sync"

	"github.com/stitch/stitch/internal/store"
)

// A source serves a stream's readers in this process: a localStream, or a follower.
type source interface {
	read(ctx context.Context, after int64) (store.Page, error)
}

// sources knows the streams that this process produces or watches.
type sources struct {
	subscriber *subscriber
	hub        store.Hub // its topics are stream ids

	mu       sync.RWMutex
	produced map[string]*producer
	watched  map[string]*watchedStream
}

// A watchedStream keeps its source until its last watcher leaves, which may be after its producer has.
type watchedStream struct {
	source   source
	watchers int
	close    func()
}

func (s *sources) waker(id string) func() { return func() { s.hub.Wake(id) } }

func (s *sources) addProducer(p *producer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.produced[p.run.ID] = p
}

func (s *sources) removeProducer(p *producer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.produced, p.run.ID)
	// Redis has the last word on a stream whose readers were cut off.
	if w := s.watched[p.run.ID]; w != nil && p.local.cutOff.Err() != nil {
		w.source = p.stream
	}
}

// producer returns nil unless this process produces the stream.
func (s *sources) producer(id string) *producer {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.produced[id]
}

// source returns nil unless the stream is watched.
func (s *sources) source(id string) source {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if w := s.watched[id]; w != nil {
		return w.source
	}
	return nil
}

func (s *sources) watch(id string, stream remoteStream) (changed <-chan struct{}, release func()) {
	changed, leaveHub := s.hub.Watch(id)
	s.mu.Lock()
	defer s.mu.Unlock()
	w := s.watched[id]
	if w == nil {
		w = s.startWatching(id, stream)
		s.watched[id] = w
	}
	w.watchers++
	return changed, func() {
		leaveHub()
		s.mu.Lock()
		defer s.mu.Unlock()
		w.watchers--
		if w.watchers == 0 {
			delete(s.watched, id)
			w.close()
		}
	}
}

// startWatching is called with the lock held.
func (s *sources) startWatching(id string, stream remoteStream) *watchedStream {
	if p := s.produced[id]; p != nil {
		return &watchedStream{source: p.local, close: func() {}}
	}
	f := newFollower(stream, s.waker(id))
	s.subscriber.add(stream.names.changed, f)
	return &watchedStream{source: f, close: func() {
		s.subscriber.remove(stream.names.changed)
		f.close()
	}}
}
