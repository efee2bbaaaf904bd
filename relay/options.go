package relay

import (
	"cmp"
	"log/slog"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/transport"
)

// Options configure a Relay. The zero value works.
type Options struct {
	// Store keeps the streams. Nil means NewMemoryStore(256 MiB).
	Store Store
	// Owner says who is asking, such as the signed-in user. Only a stream's owner
	// may resume or stop it. Without one, a stream's id is its only protection,
	// and keys are ignored, since two users may well choose the same.
	Owner func(*http.Request) string
	// Key names a run, in at most 256 bytes, so that asking again joins it. Nil
	// means the Idempotency-Key header.
	Key func(*http.Request) string
	// Terminal, if set, names the last event of a complete stream: a handler that
	// returns before it has left a partial one. All streams share it.
	Terminal func(transport.Event) bool

	// Keep is how long a finished stream can be read. Zero means 10 min.
	Keep time.Duration
	// Abandon is how long a handler runs on with no reader. Zero means 2 min.
	Abandon time.Duration
	// MaxStreamSize bounds one stream's events, in bytes. Zero means 64 MiB.
	MaxStreamSize int64
	// MaxRequestSize bounds a request's body, which is read before the handler
	// runs, since the handler may outlive its connection. Zero means 32 MiB.
	MaxRequestSize int64
	// MaxPerOwner bounds one owner's running streams. Requests with no owner
	// count as one owner. Zero means 1,000.
	MaxPerOwner int
	// Logger is told of refusals and partial streams. Nil means silence, except
	// that a handler's panic goes to slog.Default.
	Logger *slog.Logger
}

// A Store keeps a relay's streams. Get one from [NewMemoryStore] or from
// package redisstore. It is opaque, so that it can still change.
type Store interface{ store.Opaque }

const defaultMemory = 256 << 20

// NewMemoryStore returns a store in this process's memory that holds at most
// limit bytes; zero means 256 MiB. Once three quarters are used it refuses new
// streams, which leaves the running ones room to finish.
func NewMemoryStore(limit int64) Store {
	return store.Seal(store.NewMemory(positiveOr(limit, defaultMemory)))
}

func (o Options) withDefaults() Options {
	if o.Store == nil {
		o.Store = NewMemoryStore(0)
	}
	if o.Owner == nil {
		o.Owner = func(*http.Request) string { return "" }
	}
	if o.Key == nil {
		o.Key = func(r *http.Request) string { return r.Header.Get("Idempotency-Key") }
	}
	o.Keep = positiveOr(o.Keep, 10*time.Minute)
	o.Abandon = positiveOr(o.Abandon, 2*time.Minute)
	o.MaxStreamSize = positiveOr(o.MaxStreamSize, 64<<20)
	o.MaxRequestSize = positiveOr(o.MaxRequestSize, 32<<20)
	o.MaxPerOwner = positiveOr(o.MaxPerOwner, 1000)
	return o
}

func positiveOr[T ~int | ~int64](value, fallback T) T { return cmp.Or(max(value, 0), fallback) }

// pulse is how often a waiting reader sends a heartbeat and shows itself to the
// store. With the store's lease, it bounds how late readers learn that a producer died.
func (o *Options) pulse() time.Duration {
	return min(10*time.Second, max(o.Abandon/4, time.Millisecond))
}
