package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// Check tries the store out, with a stream that expires in a second. An error means
// that the store cannot work: Redis does not answer, its ACL forbids a command, key
// or channel, or it is a Cluster that was given to [New]. Warnings are for the
// operator's log, and tell of what may cost streams later, such as an eviction policy.
func (s *Store) Check(ctx context.Context) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	b := s.backend
	if err := b.Ping(ctx); redis.IsPermissionError(err) {
		return nil, explain(err, b.layout)
	} else if err != nil {
		return nil, fmt.Errorf("no answer from Redis: %w", err)
	}
	warnings, err = once(ctx, func(ctx context.Context) ([]string, error) { return checkSettings(ctx, b.server) })
	if err != nil {
		return nil, err
	}
	if b.layout.tagged && strings.Contains(b.layout.prefix, "{") {
		warnings = append(warnings, "the prefix has a hash tag, which puts every stream on one shard")
	}
	err = tryChannels(ctx, b)
	if err == nil {
		err = tryStream(ctx, b)
	}
	if errors.Is(err, store.ErrFull) {
		return append(warnings, "Redis is nearly full, so new streams are refused; raise maxmemory"), nil
	}
	return warnings, explain(err, b.layout)
}

var errCluster = errors.New("this Redis is a node of a Cluster, which needs a Cluster's client: redisstore.NewCluster, or --redis-mode cluster")

// checkSettings reads each master's INFO.
func checkSettings(ctx context.Context, s *server) (warnings []string, err error) {
	var mu sync.Mutex
	err = s.eachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
		info := master.InfoMap(ctx)
		if s.cluster == nil && info.Item("Cluster", "cluster_enabled") == "1" {
			return errCluster
		}
		mu.Lock()
		defer mu.Unlock()
		policy := info.Item("Memory", "maxmemory_policy")
		switch {
		case info.Err() != nil:
			warnings = append(warnings, "Redis refuses INFO, so its eviction policy is unknown, and new streams are taken until it is quite full; allow +info")
		case policy != "noeviction" && policy != "":
			warnings = append(warnings, fmt.Sprintf("Redis's eviction policy is %s: when it is full, streams are lost and a key may run twice; set maxmemory-policy noeviction", policy))
		}
		return nil
	})
	slices.Sort(warnings)
	return slices.Compact(warnings), err
}

func tryChannels(ctx context.Context, b *backend) error {
	names := b.layout.stream(rand.Text())
	_, err := retry(ctx, b.server, func(ctx context.Context) (struct{}, error) {
		master, err := b.server.master(ctx, names.changed)
		if err != nil {
			return struct{}{}, err
		}
		pubsub := master.Subscribe(ctx)
		defer pubsub.Close() //nolint:errcheck // the connection is done with either way
		join, leave := subscribeCommands(pubsub, b.layout.tagged)
		for _, channel := range []string{names.changed, names.stop} {
			for _, send := range []subscribeCommand{join, leave} {
				if err := send(ctx, channel); err != nil {
					return struct{}{}, err
				}
				if _, err := pubsub.ReceiveTimeout(ctx, silenceLimit); err != nil {
					return struct{}{}, err
				}
			}
		}
		return struct{}{}, nil
	})
	return err
}

// tryStream takes a stream through every command that the scripts use.
func tryStream(ctx context.Context, b *backend) error {
	run := store.Run{ID: rand.Text(), Owner: rand.Text(), Key: rand.Text(), Name: rand.Text(), Grace: true, Keep: time.Second, MaxPerOwner: 1}
	p, _, err := b.Begin(ctx, run)
	if err != nil {
		return err
	}
	claims := claims{b.server, b.layout, run, b.lease}
	steps := []func() error{
		func() error { return p.Open(ctx, http.Header{}) },
		func() error { return p.Append([][]byte{[]byte("data: check\n")}) },
		func() error { return awaitEvent(ctx, b, p, run.ID) },
		func() error { return b.Stop(ctx, run.ID) },
		func() error { return claims.finish(ctx, true) },
	}
	for _, step := range steps {
		err = step()
		if err != nil {
			break
		}
	}
	return cmp.Or(err, p.Finish(ctx, true), p.Release(ctx))
}

func awaitEvent(ctx context.Context, b *backend, p store.Producer, id string) error {
	for {
		if _, err := p.Renew(ctx); err != nil {
			return err
		}
		page, err := b.Read(ctx, id, 0)
		if err != nil || len(page.Events) > 0 {
			return err
		}
	}
}

// explain says what would help.
func explain(err error, l layout) error {
	if err == nil {
		return nil
	}
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(err.Error(), word) })
	}
	switch {
	case !l.tagged && has("CROSSSLOT", "MOVED ", "CLUSTERDOWN"):
		return errCluster
	case has("NOPERM", "ACL", "The user executing the script"):
		return fmt.Errorf("the ACL of this Redis user forbids what the relay needs (%w); allow the keys ~%[2]s*, the channels &%[2]s*, and the commands in docs/redis.md", err, l.prefix)
	case has("unknown command", "Unknown Redis command"):
		return fmt.Errorf("this Redis lacks a command that the relay needs (%w); docs/redis.md names the versions that work", err)
	}
	return fmt.Errorf("a trial stream in Redis failed: %w", err)
}
