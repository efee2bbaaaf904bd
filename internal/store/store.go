// Package store is the contract between the relay and the places that keep its
// streams. It is internal so that it can change; users see only an opaque handle.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Errors of a Backend. Any other means that it is down.
var (
	ErrGone       = errors.New("the stream is unknown, or has expired")
	ErrFull       = errors.New("the store is full")
	ErrOwnerLimit = errors.New("the owner has too many running streams")
	ErrNameTaken  = errors.New("another run has the name")
	// ErrEnded is a Producer's once it has finished, its lease has lapsed, or the store has lost its events.
	ErrEnded = errors.New("the run has ended in the store")
	// ErrStopped is the ErrEnded that a stop causes.
	ErrStopped = fmt.Errorf("%w: it was stopped", ErrEnded)
)

const (
	// RenewEvery is the longest that a run should go between calls of Renew.
	RenewEvery = 4 * time.Second
	// Patience is how long a store that is down is waited for.
	Patience = 20 * time.Second
	// MaxTrailer is the most that SetTrailer may be given.
	MaxTrailer = 64 << 10
	// MaxChunk is the largest chunk of a stream that is stored by byte.
	MaxChunk = 64 << 10
)

// A Backend keeps streams. It is safe for concurrent use.
//
// An id that a key or a name leads to is never that of a later run which has chosen it since.
//
// While the store is down, a call that takes a context keeps trying. It returns
// as soon as the context ends, and after Patience at the latest.
type Backend interface {
	// Begin registers a run, and points the run's name at it. In these cases, which
	// it looks at in this order, it changes nothing and returns no Producer:
	//
	//   - The run's key is taken: takenBy is the stream that has the key. The error
	//     is ErrGone if that stream was evicted before its time, or its producer
	//     failed before it was opened.
	//   - The run's id is taken, by any owner: takenBy is that id. It stays taken
	//     in those two cases too, although Find then says ErrGone.
	//   - The run is Alone, and another has its name: ErrNameTaken.
	//   - A limit is reached: ErrOwnerLimit or ErrFull.
	//
	// After StopEarly the run is stored as stopped and unopened, and the error is ErrStopped.
	Begin(ctx context.Context, run Run) (p Producer, takenBy string, err error)
	// FindKey returns the id of the run that has a key, or ErrGone.
	FindKey(ctx context.Context, key string) (id string, err error)
	// FindName returns the id of the newest run with a name, from its Begin to its
	// Release, or else ErrGone. That run may not be opened yet, or have finished.
	FindName(ctx context.Context, name string) (id string, err error)
	// RunsNamed returns the ids of all runs with a name, oldest first. A run has its
	// name from its Begin to its Release, or until its process has died and its lease lapsed.
	RunsNamed(ctx context.Context, name string) (ids []string, err error)
	// LastOpened returns the id of the run that was most recently opened under a name,
	// released or not, for as long as its stream is kept; or else ErrGone.
	LastOpened(ctx context.Context, name string) (id string, err error)
	// Find returns the stream that has an id now. A run that ended before it was
	// opened is ErrGone, unless it was stopped: then it is Partial, with no Header.
	Find(ctx context.Context, id string) (Stream, Info, error)
	// StopEarly stops an owner's run with a Chosen id, even if that begins only within
	// EarlyStopFor from now. Other owners' runs are left alone. It returns ErrFull
	// if too many such stops wait for their runs.
	StopEarly(ctx context.Context, id, owner string) error
	// Observe has o told of what no call would show, until cancel is called.
	Observe(o Observer) (cancel func())
	// Ping asks once whether the store can be reached.
	Ping(ctx context.Context) error
	// Stats does not wait.
	Stats() Stats
}

// A Stream is one run's, for good. Its id may be chosen again once it has expired, but
// its methods never show or touch a later run: they say ErrGone, or do nothing.
// It is safe for concurrent use, and needs no closing.
//
// In its producer's process a stream shows events before they are stored. So a reader who
// comes from there may be past Count: if the stream is Running, the rest is still to come.
// A stream is Complete only once all of it is stored.
type Stream interface {
	// Describe returns what is known of the stream now.
	Describe(ctx context.Context) (Info, error)
	// Read returns some of the events that follow the first after, and does not
	// wait for new ones. For a watched stream it may lag until the next signal.
	// If ctx has ended, it still returns the events that the process has at hand.
	Read(ctx context.Context, after int64) (Page, error)
	// Watch signals when the stream may have changed, until release is called.
	Watch() (changed <-chan struct{}, release func())
	// NoteReader records that the stream has a reader now. It does not wait. A reader
	// calls it when it comes and goes, and at intervals, whether it is waiting or busy.
	NoteReader()
	// NoteResume counts a resume of the stream, for its producer. It does not wait.
	NoteResume()
	// Stop marks a running stream as stopped, opened or not, and tells its
	// producer. The stream is partial at once, unless its run has Grace.
	Stop(ctx context.Context) error
}

// A Producer writes one stream. Open and Append are for one goroutine; the other
// methods may be called beside them.
type Producer interface {
	// Stream returns the stream that it writes.
	Stream() Stream
	// Open makes the run a stream, with this response header.
	Open(ctx context.Context, header http.Header) error
	// OpenBytes is Open for an answer that is stored by byte. Its events are chunks of
	// any bytes, from one to MaxChunk. Progress.Count and the after of Read count bytes,
	// and a page's first chunk starts exactly there.
	OpenBytes(ctx context.Context, header http.Header) error
	// Append adds events, and keeps the slices that they are. Readers in this process see
	// them at once, and others when they are stored. While too many are pending it
	// first waits, until they are stored or Finish is called; once readers can see the events,
	// it returns. If storing fails, Stopped signals, later calls fail, and no later event is stored.
	Append(events [][]byte) error
	// Flush has the events so far stored now, and not with the next batch. It does not wait.
	Flush()
	// SetTrailer gives the text that follows the last event, and is not counted as one.
	// Call it at most once, before Finish, which stores it unless the stream has ended.
	SetTrailer(text []byte)
	// Renew returns how long the stream has had no reader. The store extends the lease by itself.
	// An error means that the run must end: an outage is none while the lease
	// lasts. After ErrStopped a run with Grace may still be written and renewed.
	Renew(ctx context.Context) (unread time.Duration, err error)
	// Stopped signals that Renew may now fail.
	Stopped() <-chan struct{}
	// Finish ends the stream, once its events are stored, and starts its time of
	// keeping. The key of a run that was never opened is free again, and unless that
	// run was stopped, it is forgotten. But if the store has failed the run, both stay
	// taken: its work may have been done.
	// Readers in this process learn of a partial end even if the store is down.
	Finish(ctx context.Context, complete bool) error
	// Resumes returns, after Finish, how often NoteResume was called on any instance.
	// It may miss some.
	Resumes() int64
	// Release frees the run's name, unless a newer run has it. Call it after Finish.
	// Until then the store holds the name by itself, for as long as the process lives.
	// A run that was never opened gives the name back to the run that had it before.
	Release(ctx context.Context) error
}

// A Run is a request that the handler is about to answer. Owner, Key, Name and
// Request are digests; those of Key and Name cover the owner too.
type Run struct {
	ID, Owner   string
	Mark        string // letters and digits, which tell it from other runs with its id
	Key         string // empty: none
	Name        string // empty: none
	Request     string
	Chosen      bool // the client chose the id, so a stop may have come first
	Bare        bool // readers get the events and nothing else
	Grace       bool // a stop leaves the stream running until its producer finishes it
	Alone       bool // it begins only if no other run has its name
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

// Progress is how far a stream is, at one moment.
type Progress struct {
	State   State
	Count   int64 // of events, or of bytes
	Stopped bool  // Stop was called while it ran; with Grace, it may be in any state
}

// Info describes a stream.
type Info struct {
	Progress
	Mark           string // the run's; empty for a stream that was stored with none
	Owner, Request string
	Bare           bool
	ByByte         bool        // it was opened by OpenBytes
	Header         http.Header // nil until the run is opened
}

// An Observer hears of the work that a store does by itself. Of all observers in
// a process, one is called. Its functions may be called concurrently, and should return soon.
type Observer struct {
	// Lost is called for a run that died with its process. One process is told of each.
	Lost func(Lost)
	// Failed is called when that work fails, once a minute at most.
	Failed func(error)
}

// Lost is a run that died with its process. If its stream is gone, Info has only Mark, Owner and State.
type Lost struct {
	ID string
	Info
}

// A Page is a run of events, each as SSE lines with no id and no blank line. They must not be changed.
type Page struct {
	Progress
	Events [][]byte
	// Large, if set, stands in for Events. It writes one event that is too large for each
	// slow reader to hold whole. A stream that is stored by byte has none.
	Large func(ctx context.Context, w io.Writer) error
	// Trailer is the producer's, in a page that reaches the end of a finished stream.
	Trailer []byte
}

// A Page holds at most this many events and bytes. An event that is larger has a page to itself.
const (
	PageEvents = 256
	PageBytes  = 256 << 10
)

// FirstPage returns as many of the first events as fit in a Page.
func FirstPage(events [][]byte) [][]byte {
	size := 0
	for i, event := range events {
		size += len(event)
		if i == PageEvents || (i > 0 && size > PageBytes) {
			return events[:i]
		}
	}
	return events
}

// Stats are a store's figures for this process.
type Stats struct {
	// Bytes is what counts against Limit: all streams of a store in memory, or
	// else the events that wait to be stored.
	Bytes, Limit int64
	// Failures counts the trips to the store that got no answer.
	Failures int64
}

// Opaque is a Backend that users can pass on, but neither call nor implement.
type Opaque interface{ backend() Backend }

// Sealed is the one implementation of Opaque.
type Sealed struct{ b Backend }

func (s Sealed) backend() Backend { return s.b }

// Seal hides b.
func Seal(b Backend) Sealed { return Sealed{b} }

// Unseal returns what Seal hid.
func Unseal(o Opaque) Backend { return o.backend() }
