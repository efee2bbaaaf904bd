package main

import (
	"errors"
	"io"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/pflag"

	"github.com/stitch/stitch/relay/redisstore"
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

func (f *redisFlags) settle(flags *pflag.FlagSet) error {
	f.url = strings.TrimSpace(f.url)
	if f.url == "" && (flags.Changed("redis-mode") || flags.Changed("redis-prefix")) {
		return usagef("--redis-mode and --redis-prefix need --redis or %s", redisVariable)
	}
	return nil
}

func (f *redisFlags) connect() (_ database, closeClient func(), err error) {
	logging.Disable() // the relay logs what a failure means for a stream
	client, streams, err := f.mode.connect(f.url, f.options)
	if err != nil {
		// Its own error may quote the password.
		return nil, nil, usagef("--redis wants a URL such as %s; so does %s", f.mode.example, redisVariable)
	}
	return streams, func() { _ = client.Close() }, nil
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
