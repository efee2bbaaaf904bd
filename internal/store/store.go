// Package store is the contract between the relay and the places that keep its
// streams. It is internal so that it can change; users see only an opaque handle.
package store

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// Errors of a Backend. Any other means that it is down.
var (
	ErrGone       = errors.New("the stream is unknown, or has expired")
	ErrFull       = errors.New("the store is full")
	ErrOwnerLimit = errors.New("the owner has too many running streams")
	ErrEnded      = errors.New("the stream was stopped, or its lease has lapsed")
)

// RenewEvery is the longest that a Producer may go between calls of Renew.
const RenewEvery = 4 * time.Second

// A Backend keeps streams. It is safe for concurrent use.
type Backend interface {
	// Begin registers a run. If the run's key is taken, it returns the id of
	// the stream that has it, and no Producer.
	Begin(ctx context.Context, run Run) (p Producer, takenBy string, err error)
	// Describe returns what is known of a stream.
	Describe(ctx context.Context, id string) (Info, error)
	// Read returns, without waiting, some of the events that follow the first
	// after. It also notes that the stream has a reader.
	Read(ctx context.Context, id string, after int64) (Page, error)
	// Watch signals when a stream may have changed, until release is called.
	Watch(id string) (changed <-chan struct{}, release func())
	// Stop makes a running stream partial.
	Stop(ctx context.Context, id string) error
}

// A Producer writes one stream, from one goroutine; Renew and Stopped may be used beside it.
type Producer interface {
	// Open makes the run a stream, with this response header.
	Open(ctx context.Context, header http.Header) error
	// Append adds events, and keeps the slices that they are. It may return before
	// they are stored, and readers see them only then. If storing fails, Stopped
	// signals, later calls fail, and no later event is stored.
	Append(events [][]byte) error
	// Renew extends the lease, and returns how long the stream has had no reader.
	Renew(ctx context.Context) (unread time.Duration, err error)
	// Stopped signals that Renew may now fail.
	Stopped() <-chan struct{}
	// Finish ends the stream, once its events are stored, and starts its time of
	// keeping. A run that was never opened is forgotten, and its key is free again.
	Finish(ctx context.Context, complete bool) error
}

// A Run is a request that the handler is about to answer. Owner, Key and Request are digests.
type Run struct {
	ID, Owner   string
	Key         string // empty: none
	Request     string
	Keep        time.Duration
	MaxPerOwner int
}

// State is how far a stream is.
type State uint8

// The states. A stream leaves Running once.
const (
	Running State = iota
	Complete
	Partial
)

// Progress is a stream's state and number of events, at one moment.
type Progress struct {
	State State
	Count int64
}

// Info describes a stream.
type Info struct {
	Progress
	Owner, Request string
	Header         http.Header // nil until the run is opened
}

// A Page is a run of events, each as SSE lines with no id and no blank line. They must not be changed.
type Page struct {
	Progress
	Events [][]byte
}

// PageEvents is the most events in one Page.
const PageEvents = 256

// Opaque is a Backend that users can pass on, but neither call nor implement.
type Opaque interface{ backend() Backend }

// Sealed is the one implementation of Opaque.
type Sealed struct{ b Backend }

func (s Sealed) backend() Backend { return s.b }

// Seal hides b.
func Seal(b Backend) Sealed { return Sealed{b} }

// Unseal returns what Seal hid.
func Unseal(o Opaque) Backend { return o.backend() }
