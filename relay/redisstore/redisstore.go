package redisstore

import (
	"cmp"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/engine"
)

// Options configure a Store. The zero value works.
type Options struct {
	// Prefix starts every key and channel name. Empty means "stitch:".
	Prefix string
}

type sealed = store.Sealed

// Store is a relay.Store in Redis.
type Store struct {
	sealed
	driver *redisDriver
	engine *engine.Engine
}

// New returns a store on a single server, or on one that Sentinel manages: give it
// the client of [redis.NewFailoverClient]. However many readers there are, it holds
// one connection for itself and shares the client's pool for the rest.
func New(client *redis.Client, o Options) *Store { return newStore(server{single: client}, o) }

// NewCluster returns a store on a Redis Cluster of version 7 or later. Streams are
// spread over the shards. It holds one connection to each master for itself.
func NewCluster(client *redis.ClusterClient, o Options) *Store {
	return newStore(server{cluster: client}, o)
}

func newStore(s server, o Options) *Store {
	d := newDriver(s, cmp.Or(o.Prefix, "stitch:"))
	e := engine.New(d, engine.Lease)
	return &Store{store.Seal(e), d, e}
}

// Close ends the store's goroutines and its subscriptions, within half a second
// even if Redis does not answer. It leaves the client open. Shut the relay down first.
func (s *Store) Close() error {
	s.engine.Close()
	return nil
}
