package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/pflag"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/redisstore"
)

const relayHelp = `Usage: stitch relay --to URL [flags]

Serves a reverse proxy that runs each upstream stream once and stores it, so
that clients can resume what the upstream cannot, such as a chat completion.
A stream belongs to the credential that started it. On SIGTERM or Ctrl-C it
refuses new work, and lets running streams finish.

Examples:
  stitch relay --to https://api.openai.com
  stitch relay --to http://127.0.0.1:8000 --redis redis://127.0.0.1:6379 --keep 1h
`

func serveRelay(ctx context.Context, args []string, c *console) error {
	var (
		flags        = pflag.NewFlagSet("relay", pflag.ContinueOnError)
		policy       = newPolicy()
		options      = relay.Options{Logger: newLogger(c)}
		site         siteFlags
		redisURL     string
		ownerHeaders []string
		memory       int64
		drainTime    = time.Minute
	)
	site.add(flags, "127.0.0.1:8485")
	flags.StringVar(&redisURL, "redis", "", "store streams at this redis:// or rediss:// `URL`, not in memory")
	flags.Func("memory", "without --redis, store at most this many `bytes` (default 256M)", setSize(&memory))
	flags.StringSliceVar(&ownerHeaders, "owner-header", []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"},
		"the `names` of the headers that hold a client's credential")
	flags.Func("keep", "the `time` that a finished stream can be read (default 10m)", setDuration(&options.Keep))
	flags.Func("abandon", "the `time` that a stream runs on with no reader (default 2m)", setDuration(&options.Abandon))
	flags.Func("drain", "the `time` that running streams get to finish at a stop (default 1m)", setDuration(&drainTime))
	flags.Func("max-stream-size", "the largest stream, in `bytes` (default 64M)", setSize(&options.MaxStreamSize))
	flags.Func("max-request-size", "the largest request body, in `bytes` (default 32M)", setSize(&options.MaxRequestSize))
	flags.IntVar(&options.MaxPerOwner, "max-per-owner", 1000, "allow each credential `n` running streams")
	addPaceFlags(flags, policy)
	addRuleFlags(flags, policy)
	if err := site.parse(flags, args, relayHelp, c); err != nil {
		return err
	}
	if options.MaxPerOwner < 1 {
		return usagef("--max-per-owner must be at least 1")
	}
	options.Owner, options.Store = ownerBy(ownerHeaders), relay.NewMemoryStore(memory)
	if redisURL != "" {
		client, err := connectRedis(ctx, redisURL)
		if err != nil {
			return err
		}
		streams := redisstore.New(client, redisstore.Options{})
		defer func() { _, _ = streams.Close(), client.Close() }() // the process is about to exit
		options.Store = streams
	}

	rl := relay.New(reverseProxy(site.upstream, policy, func(*http.Request) bool { return true }, c), options)
	return site.serve(ctx, rl, func() error {
		c.say("draining")
		draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
		defer cancel()
		if rl.Shutdown(draining) != nil {
			return errors.New("some streams outlasted --drain, and were left partial")
		}
		return nil
	}, c)
}

// ownerBy returns the credentials themselves; the relay stores only their digest.
func ownerBy(headers []string) func(*http.Request) string {
	return func(r *http.Request) (owner string) {
		for _, name := range headers {
			for _, value := range r.Header.Values(strings.TrimSpace(name)) {
				owner += value + "\n"
			}
		}
		return owner
	}
}

func connectRedis(ctx context.Context, url string) (*redis.Client, error) {
	options, err := redis.ParseURL(strings.TrimSpace(url))
	if err != nil {
		return nil, usagef("--redis wants a URL such as redis://127.0.0.1:6379/0") // its own error may quote the password
	}
	logging.Disable() // the relay logs what a failure means for a stream
	client := redis.NewClient(options)
	if err := client.Ping(ctx).Err(); err != nil {
		return nil, errors.Join(fmt.Errorf("no answer from Redis: %w", err), client.Close())
	}
	return client, nil
}
