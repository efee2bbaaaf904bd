package redis

import (
	"errors"
	"os"
	"regexp"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/storetest"
	"github.com/stitch/stitch/relay/redisstore"
)

func TestMain(m *testing.M) {
	logging.Disable()
	m.Run()
}

// A deployment makes the store of one more instance.
type deployment func(*testing.T) *redisstore.Store

func closing(t *testing.T, s *redisstore.Store) *redisstore.Store {
	t.Cleanup(func() { s.Close() })
	return s
}

func onServer(server interface {
	Client(testing.TB) *redis.Client
}) deployment {
	return func(t *testing.T) *redisstore.Store {
		return closing(t, redisstore.New(server.Client(t), redisstore.Options{}))
	}
}

func onCluster(cluster *dbtest.Cluster) deployment {
	return func(t *testing.T) *redisstore.Store {
		return closing(t, redisstore.NewCluster(cluster.Client(t), redisstore.Options{}))
	}
}

// together runs tests at once. They mostly wait, and t.Parallel would run only one for each core.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

func conforms(t *testing.T, d deployment) {
	a, b := d(t), d(t)
	warnings, err := a.Check(t.Context())
	require.NoError(t, err)
	assert.Empty(t, warnings)
	t.Run("one instance", func(t *testing.T) { storetest.Run(t, store.Unseal(a), store.Unseal(a)) })
	t.Run("two instances", func(t *testing.T) { storetest.Run(t, store.Unseal(a), store.Unseal(b)) })
}

func TestConformance(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"Valkey":   func(t *testing.T) { conforms(t, onServer(dbtest.StartValkey(t))) },
		"Sentinel": func(t *testing.T) { conforms(t, onServer(dbtest.StartSentinel(t))) },
		"Cluster":  func(t *testing.T) { conforms(t, onCluster(dbtest.StartCluster(t))) },
	})
}

func TestTheDocumentedACLIsEnoughForACluster(t *testing.T) {
	page, err := os.ReadFile("../../docs/redis.md")
	require.NoError(t, err)
	rules := []string{"on", ">secret", "~stitch:*", "&stitch:*"}
	rules = append(rules, regexp.MustCompile(`\+[a-z|]+`).FindAllString(string(page), -1)...)
	cluster := dbtest.StartCluster(t)
	setUser := func(rules ...string) {
		for _, addr := range cluster.Addrs() {
			node := redis.NewClient(&redis.Options{Addr: addr})
			require.NoError(t, errors.Join(node.ACLSetUser(t.Context(), "stitch", rules...).Err(), node.Close()))
		}
	}
	limited := func(t *testing.T) *redisstore.Store {
		client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "stitch", Password: "secret"})
		t.Cleanup(func() { client.Close() })
		return closing(t, redisstore.NewCluster(client, redisstore.Options{}))
	}
	setUser(rules...)
	conforms(t, limited)

	setUser("resetchannels")
	_, err = limited(t).Check(t.Context())
	assert.ErrorContains(t, err, "the channels &stitch:*")
	setUser("allchannels", "-cluster")
	_, err = limited(t).Check(t.Context())
	assert.ErrorContains(t, err, "ACL")
}

func TestOneOwnersStreamsSpreadOverTheShards(t *testing.T) {
	cluster := dbtest.StartCluster(t)
	b := store.Unseal(onCluster(cluster)(t))
	for range 60 {
		run := storetest.NewRun()
		run.Owner, run.MaxPerOwner = "owner", 60
		storetest.Open(t, b, run)
	}
	for _, master := range cluster.Masters() {
		assert.NotEmpty(t, master.Client(t).Keys(t.Context(), "stitch:stream:*").Val())
	}
	run := storetest.NewRun()
	run.Owner, run.MaxPerOwner = "owner", 60
	_, _, err := b.Begin(t.Context(), run)
	assert.ErrorIs(t, err, store.ErrOwnerLimit)
}
