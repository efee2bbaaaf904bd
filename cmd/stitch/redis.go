package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/pflag"

	"github.com/stitch/stitch/relay/redisstore"
)

const (
	redisVariable = "STITCH_REDIS_URL"
	// redisCheckTime bounds the start, when Redis takes connections and does not answer.
	redisCheckTime = 10 * time.Second
)

// A redisMode is one way to run Redis.
type redisMode struct {
	example string
	connect func(url string, o redisstore.Options) (io.Closer, *redisstore.Store, error)
}

var redisModes = map[string]redisMode{
	"single":   {"redis://127.0.0.1:6379/0", connectSingle},
	"sentinel": {"redis://10.0.0.1:26379?master_name=mymaster&addr=10.0.0.2:26379", connectSentinel},
	"cluster":  {"redis://10.0.0.1:6379?addr=10.0.0.2:6379", connectCluster},
}

type redisFlags struct {
	url     string
	mode    redisMode
	options redisstore.Options
}

func (f *redisFlags) add(flags *pflag.FlagSet) {
	f.mode = redisModes["single"]
	flags.StringVar(&f.url, "redis", "", "store streams at this redis:// or rediss:// `URL`, not in memory (default $"+redisVariable+")")
	flags.Func("redis-mode", "the `kind` of Redis: single, sentinel or cluster (default single)", setChoice(&f.mode, redisModes))
	flags.StringVar(&f.options.Prefix, "redis-prefix", "", "start every key and channel with this `text` (default stitch:)")
}

// settle reads the environment, once the flags have been parsed.
func (f *redisFlags) settle(flags *pflag.FlagSet) error {
	if !flags.Changed("redis") {
		f.url = os.Getenv(redisVariable)
	}
	f.url = strings.TrimSpace(f.url)
	if f.url == "" && (flags.Changed("redis-mode") || flags.Changed("redis-prefix")) {
		return usagef("--redis-mode and --redis-prefix need --redis or %s", redisVariable)
	}
	return nil
}

// A redisStore is a store and the client that it runs on.
type redisStore struct {
	*redisstore.Store
	client   io.Closer
	warnings []string
}

// open refuses a Redis that cannot work.
func (f *redisFlags) open(ctx context.Context) (*redisStore, error) {
	logging.Disable() // the relay logs what a failure means for a stream
	client, streams, err := f.mode.connect(f.url, f.options)
	if err != nil {
		// Its own error may quote the password.
		return nil, usagef("--redis wants a URL such as %s; so does %s", f.mode.example, redisVariable)
	}
	store := &redisStore{Store: streams, client: client}
	bounded, cancel := context.WithTimeout(ctx, redisCheckTime)
	defer cancel()
	store.warnings, err = streams.Check(bounded)
	if err != nil {
		store.close()
		return nil, err
	}
	return store, nil
}

func (s *redisStore) close() {
	// The process is about to exit.
	_ = s.Close()
	_ = s.client.Close()
}

func connectSingle(url string, o redisstore.Options) (io.Closer, *redisstore.Store, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, nil, err
	}
	client := redis.NewClient(options)
	return client, redisstore.New(client, o), nil
}

func connectSentinel(url string, o redisstore.Options) (io.Closer, *redisstore.Store, error) {
	options, err := redis.ParseFailoverURL(url)
	if err != nil {
		return nil, nil, err
	}
	if options.MasterName == "" || options.ReplicaOnly || options.RouteByLatency || options.RouteRandomly {
		return nil, nil, errors.New("it must lead to one master")
	}
	client := redis.NewFailoverClient(options)
	return client, redisstore.New(client, o), nil
}

func connectCluster(url string, o redisstore.Options) (io.Closer, *redisstore.Store, error) {
	options, err := redis.ParseClusterURL(url)
	if err != nil {
		return nil, nil, err
	}
	client := redis.NewClusterClient(options)
	return client, redisstore.NewCluster(client, o), nil
}
