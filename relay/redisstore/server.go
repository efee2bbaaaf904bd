package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

const (
	// A trip with more time than this carries many bytes, and may outlast the client's own timeouts.
	longTrip = 4 * time.Second
	// optionalWait bounds a step that the next does not depend on.
	optionalWait = 500 * time.Millisecond
)

// A server is the Redis behind a store: one server, or a Cluster.
type server struct {
	single  *redis.Client
	cluster *redis.ClusterClient // nil unless single is
}

// master returns the client of the node that has a key or channel.
func (s server) master(ctx context.Context, key string) (*redis.Client, error) {
	if s.cluster != nil {
		return s.cluster.MasterForKey(ctx, key)
	}
	return s.single, nil
}

func (s server) eachMaster(ctx context.Context, visit func(context.Context, *redis.Client) error) error {
	if s.cluster != nil {
		return s.cluster.ForEachMaster(ctx, visit)
	}
	return visit(ctx, s.single)
}

// publishCommand is sharded in a Cluster, where PUBLISH would go to every node.
func (s server) publishCommand() string {
	if s.cluster != nil {
		return "SPUBLISH"
	}
	return "PUBLISH"
}

// doubtMasters is called after trouble. A Cluster may have a new master, which go-redis would take up to a minute to look for.
func (s server) doubtMasters() {
	if s.cluster != nil {
		s.cluster.ReloadState(context.Background())
	}
}

// A step is one call of a script. An operation that needs several is a chain of them.
type step struct {
	script *redis.Script
	keys   []string
	args   []any
	// then takes the reply, and returns the steps that follow. It is not called in an outage, unless the step is optional.
	then     func(*redis.Cmd) []step
	optional bool

	withSource bool // Redis does not have the script yet
	redirected bool // its slot has moved, or is moving
}

// A route is where steps go together.
type route struct {
	master   *redis.Client // nil: wherever the Cluster's client finds
	optional bool
}

// run takes steps, and those that follow from them. Each node's share is one trip,
// and its chains go on by themselves, so that a node that is down holds up no other.
// The error is that of an outage, which has ended some chains.
func (s server) run(ctx context.Context, steps []step) error {
	if len(steps) == 0 {
		return nil
	}
	if s.cluster == nil {
		return s.trip(ctx, route{master: s.single}, steps)
	}
	var failure error
	shares := map[route][]step{}
	for _, st := range steps {
		to := route{optional: st.optional}
		if !st.redirected {
			var err error
			to.master, err = s.master(ctx, st.keys[0])
			if err != nil {
				failure = err // the Cluster's client meets it again, and gives it to the step
			}
		}
		shares[to] = append(shares[to], st)
	}

	defer context.AfterFunc(ctx, s.doubtMasters)()
	var (
		trips sync.WaitGroup
		mu    sync.Mutex
	)
	for to, share := range shares {
		trips.Go(func() {
			err := s.trip(ctx, to, share)
			mu.Lock()
			defer mu.Unlock()
			failure = cmp.Or(failure, err)
		})
	}
	trips.Wait()
	return failure
}

func (s server) trip(ctx context.Context, to route, steps []step) (failure error) {
	var next []step
	for i, reply := range s.send(ctx, to, steps) {
		st := steps[i]
		err := reply.Err()
		switch {
		case err == nil:
		case redis.HasErrorPrefix(err, "NOSCRIPT") && !st.withSource:
			st.withSource = true
			next = append(next, st)
			continue
		case s.isRedirect(err) && !st.redirected:
			st.redirected = true
			next = append(next, st)
			continue
		case s.isOutage(err):
			failure = err
			if !st.optional {
				continue
			}
		}
		next = append(next, st.then(reply)...)
	}
	if failure != nil {
		s.doubtMasters()
	}
	return cmp.Or(failure, s.run(ctx, next))
}

func (s server) send(ctx context.Context, to route, steps []step) []*redis.Cmd {
	if to.optional {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, optionalWait)
		defer cancel()
	}
	var client redis.Cmdable = s.cluster
	if to.master != nil {
		client = to.master
		if deadline, ok := ctx.Deadline(); ok && (to.optional || time.Until(deadline) > longTrip) {
			client = to.master.WithTimeout(max(time.Until(deadline), time.Millisecond))
		}
	}
	replies := make([]*redis.Cmd, len(steps))
	if len(steps) > 1 {
		pipe := client.Pipeline()
		defer pipe.Exec(ctx) //nolint:errcheck // each reply holds its error
		client = pipe
	}
	for i, st := range steps {
		// One copy of the source loads it for the steps that follow.
		if st.withSource && (i == 0 || to.master == nil || !steps[i-1].withSource || steps[i-1].script != st.script) {
			replies[i] = st.script.Eval(ctx, client, st.keys, st.args...)
		} else {
			replies[i] = st.script.EvalSha(ctx, client, st.keys, st.args...)
		}
	}
	return replies
}

// outageCodes are Redis's errors for a state that passes. Before version 7, a
// script's error has its code in the middle.
var outageCodes = []string{
	"LOADING ", "READONLY ", "MASTERDOWN ", "NOREPLICAS ", "CLUSTERDOWN ", "TRYAGAIN ",
	"BUSY ", "MISCONF ", "UNBLOCKED ", "max number of clients",
	"non local key", // while its slot moves, a script has touched a key that it had emptied
}

// isOutage reports whether a later attempt may succeed.
func (s server) isOutage(err error) bool {
	// Even redis.ErrClosed may pass: go-redis gives it for a connection that it closes in a failover.
	if _, answered := errors.AsType[redis.Error](err); !answered {
		return true
	}
	return mentions(err, outageCodes...) || s.isRedirect(err)
}

func mentions(err error, words ...string) bool {
	return err != nil && slices.ContainsFunc(words, func(word string) bool { return strings.Contains(err.Error(), word) })
}

func (s server) isRedirect(err error) bool {
	return s.cluster != nil && (redis.HasErrorPrefix(err, "MOVED ") || redis.HasErrorPrefix(err, "ASK "))
}

// translate gives the store's error for Redis's. A script says no by returning nil.
func translate(err, no error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, redis.Nil):
		return no
	case mentions(err, "OOM command not allowed"):
		return store.ErrFull
	}
	return err
}
