package store

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"
)

// A memoryStream is one stream of a Memory, and its Producer.
type memoryStream struct {
	store *Memory
	run   Run
	stop  chan struct{}

	// The rest is guarded by store.mu.
	header      http.Header
	events      [][]byte
	byByte      bool
	ends        []int64 // the position after each chunk, if byByte
	trailer     []byte
	state       State
	finished    bool // its producer ended it
	resumes     int64
	interrupted error     // ErrStopped after a stop, ErrFull after an eviction
	read        time.Time // when a reader was last seen
	expires     time.Time
	expiry      *time.Timer

	// These are the ledger's.
	account *account
	entry   *list.Element
	size    int64
}

func (s *memoryStream) Open(_ context.Context, header http.Header) error {
	return s.open(header, false)
}

func (s *memoryStream) OpenBytes(_ context.Context, header http.Header) error {
	return s.open(header, true)
}

func (s *memoryStream) open(header http.Header, byByte bool) error {
	return s.change(0, func() {
		s.header = header
		s.byByte = byByte
		if s.run.Name != "" {
			s.store.opened[s.run.Name] = s
		}
	})
}

func (s *memoryStream) Append(events [][]byte) error {
	var size int64
	for _, e := range events {
		size += int64(cap(e)) + eventOverhead
	}
	return s.change(size, func() {
		if s.byByte {
			for _, chunk := range events {
				s.ends = append(s.ends, s.count()+int64(len(chunk)))
			}
		}
		s.events = append(s.events, events...)
	})
}

func (s *memoryStream) SetTrailer(text []byte) {
	_ = s.change(int64(cap(text)), func() { s.trailer = text }) // a full store does without it
}

// change applies an edit that takes size bytes to a running stream, and wakes its readers.
func (s *memoryStream) change(size int64, edit func()) error {
	m := s.store
	defer m.hub.Wake(s.run.ID)
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.state != Running {
		return s.whyEnded()
	}
	if !m.grow(s, size) {
		return ErrFull
	}
	edit()
	return nil
}

func (s *memoryStream) Renew(context.Context) (time.Duration, error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.state != Running || s.interrupted != nil {
		return 0, s.whyEnded()
	}
	return time.Since(s.read), nil
}

func (s *memoryStream) Stopped() <-chan struct{} { return s.stop }

func (s *memoryStream) Finish(_ context.Context, complete bool) error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.state != Running {
		return s.whyEnded()
	}
	s.finished = true
	if complete && s.header != nil {
		s.store.end(s, Complete)
	} else {
		s.store.end(s, Partial)
	}
	return nil
}

func (s *memoryStream) Resumes() int64 {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	return s.resumes
}

func (s *memoryStream) Release(context.Context) error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.store.names.release(s)
	return nil
}

// The methods below are called with the store's lock held.

func (s *memoryStream) progress() Progress {
	stopped := s.interrupted != nil && errors.Is(s.interrupted, ErrStopped)
	return Progress{State: s.state, Count: s.count(), Stopped: stopped}
}

func (s *memoryStream) count() int64 {
	if len(s.ends) > 0 {
		return s.ends[len(s.ends)-1]
	}
	return int64(len(s.events))
}

func (s *memoryStream) page(after int64) Page {
	first := int(min(after, int64(len(s.events))))
	if s.byByte {
		first, _ = slices.BinarySearch(s.ends, after+1)
	}
	rest := s.events[first:]
	page := Page{Progress: s.progress(), Events: FirstPage(rest)}
	if s.byByte && len(rest) > 0 {
		page.Events = slices.Clone(page.Events)
		page.Events[0] = rest[0][len(rest[0])-int(s.ends[first]-after):]
	}
	if s.finished && len(page.Events) == len(rest) {
		page.Trailer = s.trailer
	}
	return page
}

// interrupt tells the producer that it is to go no further.
func (s *memoryStream) interrupt(why error) {
	if s.interrupted == nil {
		s.interrupted = why
		s.stop <- struct{}{}
	}
}

func (s *memoryStream) whyEnded() error { return cmp.Or(s.interrupted, ErrEnded) }
