// Package redisstore keeps a relay's streams in Redis or Valkey, so that any
// instance behind a load balancer can serve a resume.
//
//	streams := redisstore.New(redis.NewClient(&redis.Options{Addr: addr}), redisstore.Options{})
//	defer streams.Close()
//	handler = relay.New(handler, relay.Options{Store: streams})
//
// The stored format is described in docs/relay.md.
package redisstore

import (
	"cmp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// lease is how long a stream outlives its producer's last sign of life.
const lease = 15 * time.Second

// Options configure a Store. The zero value works.
type Options struct {
	// Prefix starts every key and channel name. Empty means "stitch:".
	Prefix string
}

type sealed = store.Sealed

// Store is a relay.Store in Redis.
type Store struct {
	sealed
	backend *backend
}

// New returns a store on a single server, or on one that Sentinel manages; Redis
// Cluster is not supported. However many readers there are, it holds one
// connection for itself and shares the client's pool for the rest.
func New(client *redis.Client, o Options) *Store {
	b := newBackend(client, cmp.Or(o.Prefix, "stitch:"), lease)
	return &Store{store.Seal(b), b}
}

// Close ends the store's goroutines and its subscription. It leaves the client
// open. Shut the relay down first.
func (s *Store) Close() error { return s.backend.close() }
