package redisstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

const (
	// The wait after a failed attempt doubles from the first of these to the second.
	minRetryWait = 20 * time.Millisecond
	maxRetryWait = 500 * time.Millisecond
	// An attempt that has had no answer for this long may have gone to a frozen
	// master, so another starts beside it.
	answerWait = 3 * time.Second
)

var errClosed = errors.New("the store is closed")

// A server is the Redis behind a store: one server, or a Cluster.
type server struct {
	client  redis.UniversalClient
	cluster *redis.ClusterClient // the same client, if it is a Cluster's
	// open ends when the store is closed.
	open     context.Context
	failures atomic.Int64
}

// master returns the client of the node that has a key or channel.
func (s *server) master(ctx context.Context, key string) (*redis.Client, error) {
	if s.cluster != nil {
		return s.cluster.MasterForKey(ctx, key)
	}
	return s.client.(*redis.Client), nil
}

func (s *server) eachMaster(ctx context.Context, visit func(context.Context, *redis.Client) error) error {
	if s.cluster != nil {
		return s.cluster.ForEachMaster(ctx, visit)
	}
	return visit(ctx, s.client.(*redis.Client))
}

// publishCommand is sharded in a Cluster, where PUBLISH would go to every node.
func (s *server) publishCommand() string {
	if s.cluster != nil {
		return "SPUBLISH"
	}
	return "PUBLISH"
}

// noteFailure counts a trip with no answer. A Cluster may have a new master,
// which go-redis would take up to a minute to look for.
func (s *server) noteFailure() {
	s.failures.Add(1)
	if s.cluster != nil {
		s.cluster.ReloadState(s.open)
	}
}

// run calls a script, and returns its reply as strings. If the script says no, by
// returning nil, the error is ErrGone.
func (s *server) run(ctx context.Context, script *redis.Script, keys []string, args ...any) ([]string, error) {
	return retry(ctx, s, func(ctx context.Context) ([]string, error) {
		return script.Run(ctx, s.client, keys, args...).StringSlice()
	})
}

// A scriptCall is one script of a pipeline.
type scriptCall struct {
	script *redis.Script
	keys   []string
	args   []any
}

// runAll calls scripts in one trip. Its error is that of an outage; each command has its own.
func (s *server) runAll(ctx context.Context, calls []scriptCall) ([]*redis.Cmd, error) {
	return retry(ctx, s, func(ctx context.Context) ([]*redis.Cmd, error) {
		pipe := s.client.Pipeline()
		replies := make([]*redis.Cmd, len(calls))
		for i, c := range calls {
			replies[i] = c.script.EvalSha(ctx, pipe, c.keys, c.args...)
		}
		_, _ = pipe.Exec(ctx) // each command holds its error
		for i, c := range calls {
			if redis.HasErrorPrefix(replies[i].Err(), "NOSCRIPT") {
				replies[i] = c.script.Run(ctx, s.client, c.keys, c.args...)
			}
			if err := replies[i].Err(); s.isOutage(err) {
				return nil, err
			}
		}
		return replies, nil
	})
}

// retry makes attempts until Redis answers, ctx ends, or store.Patience has passed.
// Attempts may overlap, and one that has failed may have taken effect.
func retry[T any](ctx context.Context, s *server, attempt func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	results := make(chan result[T])
	next := time.NewTimer(answerWait)
	defer next.Stop()
	wait := minRetryWait
	last := errors.New("no answer")
	var zero T

	start(ctx, attempt, results)
	for {
		select {
		case r := <-results:
			if !s.isOutage(r.err) {
				return r.value, translate(r.err)
			}
			if ctx.Err() == nil {
				last = r.err
				next.Reset(wait/2 + rand.N(wait/2)) //nolint:gosec // jitter needs no secrecy
				wait = min(2*wait, maxRetryWait)
			}
		case <-next.C:
			s.noteFailure()
			next.Reset(answerWait)
			start(ctx, attempt, results)
		case <-ctx.Done():
			return zero, fmt.Errorf("waiting for Redis: %w (%s)", ctx.Err(), last.Error())
		case <-s.open.Done():
			return zero, errClosed
		}
	}
}

// once makes one attempt, and returns as soon as ctx ends.
func once[T any](ctx context.Context, attempt func(context.Context) (T, error)) (T, error) {
	results := make(chan result[T])
	start(ctx, attempt, results)
	select {
	case r := <-results:
		return r.value, r.err
	case <-ctx.Done():
		var zero T
		return zero, fmt.Errorf("waiting for Redis: %w", ctx.Err())
	}
}

type result[T any] struct {
	value T
	err   error
}

// start gives an attempt its own goroutine, since go-redis does not leave a read when its context ends.
func start[T any](ctx context.Context, attempt func(context.Context) (T, error), results chan<- result[T]) {
	go func() {
		value, err := attempt(ctx)
		select {
		case results <- result[T]{value, err}:
		case <-ctx.Done():
		}
	}()
}

// outageCodes are Redis's errors for a state that passes. Before version 7, a
// script's error has its code in the middle.
var outageCodes = []string{
	"LOADING ", "READONLY ", "MASTERDOWN ", "NOREPLICAS ", "CLUSTERDOWN ", "TRYAGAIN ",
	"BUSY ", "MISCONF ", "UNBLOCKED ", "max number of clients",
}

// isOutage reports whether a later attempt may succeed.
func (s *server) isOutage(err error) bool {
	if err == nil {
		return false
	}
	// Even redis.ErrClosed may pass: go-redis gives it for a connection that it closes in a failover.
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return true
	}
	for _, code := range outageCodes {
		if strings.Contains(err.Error(), code) {
			return true
		}
	}
	return s.cluster != nil && (redis.HasErrorPrefix(err, "MOVED ") || redis.HasErrorPrefix(err, "ASK "))
}

func translate(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, redis.Nil):
		return store.ErrGone
	case strings.Contains(err.Error(), "OOM command not allowed"):
		return store.ErrFull
	}
	return err
}
