package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// Check tries the store out, with a stream that expires in a second. An error means
// that the store cannot work: Redis does not answer, its ACL forbids a command, key
// or channel, or it is a Cluster that was given to [New]. Warnings are for the
// operator's log, and tell of what may cost streams later, such as an eviction policy.
func (s *Store) Check(ctx context.Context) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	d := s.driver
	if err := s.engine.Ping(ctx); redis.IsPermissionError(err) || (!d.layout.tagged && mentions(err, clusterCodes...)) {
		return nil, explain(err, d.layout)
	} else if err != nil {
		return nil, fmt.Errorf("no answer from Redis: %w", err)
	}
	// go-redis does not leave a read when its context ends.
	type result struct {
		warnings []string
		err      error
	}
	checked := make(chan result, 1)
	go func() {
		warnings, err := checkSettings(ctx, d)
		if err == nil {
			err = explain(tryChannels(ctx, d), d.layout)
		}
		checked <- result{warnings, err}
	}()
	select {
	case r := <-checked:
		warnings, err = r.warnings, r.err
	case <-ctx.Done():
		err = fmt.Errorf("no answer from Redis: %w", ctx.Err())
	}
	if err != nil {
		return warnings, err
	}

	err = s.engine.Trial(ctx)
	if errors.Is(err, store.ErrFull) {
		return append(warnings, "Redis is nearly full, so new streams are refused; raise maxmemory"), nil
	}
	return warnings, explain(err, d.layout)
}

var errCluster = errors.New("this Redis is a node of a Cluster, which needs a Cluster's client: redisstore.NewCluster, or --redis-mode cluster")

// clusterCodes are what a Cluster's node answers to the client of a single server.
var clusterCodes = []string{"MOVED ", "CLUSTERDOWN"}

// allowedScript says whether a script may call a command. A service may forbid there what it allows outside.
var allowedScript = redis.NewScript(`
local reply = redis.pcall(unpack(ARGV))
return type(reply) == 'table' and reply.err and 0 or 1
`)

// checkSettings asks each master.
func checkSettings(ctx context.Context, d *redisDriver) (warnings []string, err error) {
	if d.layout.tagged && strings.Contains(d.layout.prefix, "{") {
		warnings = append(warnings, "the prefix has a hash tag, which puts every stream on one shard")
	}
	var mu sync.Mutex
	err = d.server.eachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
		info := master.InfoMap(ctx)
		if d.server.cluster == nil && info.Item("Cluster", "cluster_enabled") == "1" {
			return errCluster
		}
		forbidden := func(command ...any) bool { return allowedScript.Run(ctx, master, nil, command...).Val() == int64(0) }
		noTime, noInfo := forbidden("TIME"), forbidden("INFO", "memory")

		mu.Lock()
		defer mu.Unlock()
		if policy := info.Item("Memory", "maxmemory_policy"); policy != "noeviction" && policy != "" {
			warnings = append(warnings, fmt.Sprintf("Redis's eviction policy is %s: when it is full, streams are lost and a key may run twice; set maxmemory-policy noeviction", policy))
		}
		if info.Err() != nil {
			warnings = append(warnings, "Redis refuses INFO, so its eviction policy is unknown, and new streams are taken until it is quite full; allow +info")
		} else if noInfo {
			warnings = append(warnings, "Redis refuses INFO in a script, so new streams are taken until it is quite full")
		}
		if noTime {
			warnings = append(warnings, "Redis refuses TIME in a script, so the relays' own clocks must agree within a second or two; if you can, allow +time")
		}
		return nil
	})
	slices.Sort(warnings)
	return slices.Compact(warnings), err
}

// tryChannels joins and leaves a stream's channels. Without them the store would work, but by polling.
func tryChannels(ctx context.Context, d *redisDriver) error {
	id := rand.Text()
	node, err := d.Node(ctx, id)
	if err != nil {
		return err
	}
	l, err := d.Listen(ctx, node)
	if err != nil {
		return err
	}
	defer l.Interrupt()
	defer context.AfterFunc(ctx, l.Interrupt)()
	topics := []driver.Topic{{ID: id}, {ID: id, Stops: true}}
	_, err = l.Subscribe(ctx, topics, topics)
	for replies := 2 * len(topics); replies > 0 && err == nil; replies-- {
		_, err = l.Receive(ctx)
	}
	return err
}

// explain says what would help.
func explain(err error, l layout) error {
	if err == nil {
		return nil
	}
	switch {
	case !l.tagged && mentions(err, clusterCodes...):
		return errCluster
	case !l.tagged && mentions(err, "CROSSSLOT"):
		return fmt.Errorf("this Redis has shards (%w); for a Cluster use redisstore.NewCluster or --redis-mode cluster, and for shards behind one address put a hash tag in the prefix, such as \"{stitch}:\"", err)
	case mentions(err, "NOPERM", "ACL", "The user executing the script"):
		return fmt.Errorf("the ACL of this Redis user forbids what the relay needs (%w); allow the keys ~%[2]s*, the channels &%[2]s*, and the commands in docs/redis.md", err, l.prefix)
	case mentions(err, "unknown command", "Unknown Redis command"):
		return fmt.Errorf("this Redis lacks a command that the relay needs (%w); docs/redis.md names the versions that work", err)
	}
	return fmt.Errorf("a trial stream in Redis failed: %w", err)
}
