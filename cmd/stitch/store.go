package main

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/relay"
)

// storeCheckTime bounds the start, when a database takes connections and does not answer.
const storeCheckTime = 10 * time.Second

// storeFlags choose where the relay keeps its streams.
type storeFlags struct {
	redis    redisFlags
	postgres postgresFlags
	memory   int64
}

func (f *storeFlags) add(flags *pflag.FlagSet) {
	f.redis.add(flags)
	f.postgres.add(flags)
	flags.Func("memory", "with no database, store at most this many `bytes` (default 256M)", setSize(&f.memory))
}

// settle checks the parsed flags.
func (f *storeFlags) settle(flags *pflag.FlagSet) error {
	if err := cmp.Or(f.redis.settle(flags), f.postgres.settle(flags)); err != nil {
		return err
	}
	if f.redis.url != "" && f.postgres.url != "" {
		return usagef("streams go to one database: give --redis or %s, or else --postgres or %s", redisVariable, postgresVariable)
	}
	return nil
}

// A database is a store outside the process.
type database interface {
	relay.Store
	Check(context.Context) (warnings []string, err error)
	Close() error
}

// open returns the store, and what closes it. It refuses a database that cannot work.
func (f *storeFlags) open(ctx context.Context, c *console) (_ relay.Store, closeStore func(), err error) {
	var db database
	var closeClient func()
	switch {
	case f.redis.url != "":
		db, closeClient, err = f.redis.connect()
	case f.postgres.url != "":
		db, closeClient, err = f.postgres.connect(ctx)
	default:
		return relay.NewMemoryStore(f.memory), func() {}, nil
	}
	if err != nil {
		return nil, nil, err
	}
	closeStore = func() {
		_ = db.Close() // it cannot fail
		closeClient()
	}
	ctx, cancel := context.WithTimeout(ctx, storeCheckTime)
	defer cancel()
	warnings, err := db.Check(ctx)
	if err != nil {
		closeStore()
		return nil, nil, err
	}
	for _, warning := range warnings {
		c.warn(warning)
	}
	return db, closeStore, nil
}
