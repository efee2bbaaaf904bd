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

// A memoryStream is one stream of a Memory, as its Producer and as its Stream.
type memoryStream struct {
	store    *Memory
	run      Run
	alert    chan struct{}
	watchers Watchers

	// The rest is guarded by store.mu.
	header      http.Header
	events      [][]byte
	byByte      bool
	ends        []int64 // the position after each chunk, if byByte
	trailer     []byte
	state       State
	finished    bool  // its producer ended it
	gone        bool  // it has expired, or was evicted
	readTo      int64 // the furthest position that a reader was given
	resumes     int64
	interrupted error     // ErrStopped after a stop, ErrFull after an eviction
	read        time.Time // when a reader was last seen
	expires     time.Time
	expiry      *time.Timer

	// These are the ledger's.
	account               *account
	entry, deliveredEntry *list.Element
	size                  int64
}

func (s *memoryStream) Stream() Stream { return s }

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
		if len(s.events)+len(events) > cap(s.events) {
			s.events = slices.Grow(s.events, len(s.events)+len(events)) // append's own steps would copy a long stream five times
		}
		s.events = append(s.events, events...)
	})
}

func (s *memoryStream) Flush() {}

func (s *memoryStream) SetTrailer(text []byte) {
	_ = s.change(int64(cap(text)), func() { s.trailer = text }) // a full store does without it
}

// change applies an edit that takes size bytes to a running stream, and wakes its readers.
func (s *memoryStream) change(size int64, edit func()) error {
	m := s.store
	defer s.watchers.Wake()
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

func (s *memoryStream) Stopped() <-chan struct{} { return s.alert }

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

func (s *memoryStream) Describe(context.Context) (Info, error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.gone {
		return Info{}, ErrGone
	}
	return s.info(), nil
}

func (s *memoryStream) Read(_ context.Context, after int64) (Page, error) {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	if s.gone {
		return Page{}, ErrGone
	}
	page, end := s.page(after)
	s.readTo = max(s.readTo, end)
	s.checkDelivered()
	return page, nil
}

func (s *memoryStream) Watch() (changed <-chan struct{}, release func()) {
	changed = s.watchers.Add()
	return changed, func() {
		s.watchers.Remove(changed)
		s.store.mu.Lock()
		defer s.store.mu.Unlock()
		s.checkDelivered()
	}
}

func (s *memoryStream) NoteReader() {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.read = time.Now()
}

func (s *memoryStream) NoteResume() {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.resumes++
}

func (s *memoryStream) Stop(context.Context) error {
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	s.store.stop(s)
	return nil
}

// The methods below are called with the store's lock held.

// checkDelivered tells the ledger once the stream has ended, and its readers have all of it and have left.
func (s *memoryStream) checkDelivered() {
	if s.state != Running && !s.gone && s.readTo == s.count() && s.watchers.Len() == 0 {
		s.store.ledger.deliver(s)
	}
}

func (s *memoryStream) info() Info {
	return Info{Progress: s.progress(), Mark: s.run.Mark, Owner: s.run.Owner, Request: s.run.Request, Bare: s.run.Bare, ByByte: s.byByte, Header: s.header}
}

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

// page also returns the position at which its events end, or 0 if it has none.
func (s *memoryStream) page(after int64) (page Page, end int64) {
	first := int(min(after, int64(len(s.events))))
	if s.byByte {
		first, _ = slices.BinarySearch(s.ends, after+1)
	}
	rest := s.events[first:]
	page = Page{Progress: s.progress(), Events: FirstPage(rest)}
	if len(rest) > 0 {
		end = int64(first + len(page.Events))
	}
	if s.byByte && len(rest) > 0 {
		end = s.ends[end-1]
		page.Events = slices.Clone(page.Events)
		page.Events[0] = rest[0][len(rest[0])-int(s.ends[first]-after):]
	}
	if s.finished && len(page.Events) == len(rest) {
		page.Trailer = s.trailer
	}
	return page, end
}

// interrupt tells the producer that it is to go no further.
func (s *memoryStream) interrupt(why error) {
	if s.interrupted == nil {
		s.interrupted = why
		s.alert <- struct{}{}
	}
}

func (s *memoryStream) whyEnded() error { return cmp.Or(s.interrupted, ErrEnded) }
