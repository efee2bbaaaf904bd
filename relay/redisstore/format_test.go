package redisstore

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/storetest"
	"github.com/stitch/stitch/relay"
)

// The fixture is what a release stored. It never changes, and every later release must read it.
const fixtureID = "0123456789abcdef0123456789abcdef"

type value struct {
	Hash   map[string]string
	Stream [][]string
	String string
}

// withEachLayout gives a test an empty Redis, and the fixture for its kind.
func withEachLayout(t *testing.T, test func(*testing.T, redis.UniversalClient, map[string]value)) {
	t.Run("single", func(t *testing.T) { test(t, dbtest.StartRedis(t).Client(t), fixture(t, "format-1.json")) })
	t.Run("cluster", func(t *testing.T) { test(t, dbtest.StartCluster(t).Client(t), fixture(t, "format-1-cluster.json")) })
}

func fixture(t *testing.T, name string) (keys map[string]value) {
	encoded, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(encoded, &keys))
	return keys
}

func ask(t *testing.T, client redis.UniversalClient, handler http.HandlerFunc, header ...string) *httptest.ResponseRecorder {
	streams := newStore(serverOf(client), Options{})
	defer streams.Close()
	rl := relay.New(handler, relay.Options{Store: streams, Owner: func(*http.Request) string { return "user-1" }})
	w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/run", strings.NewReader("prompt"))
	r.Header.Set(header[0], header[1])
	rl.ServeHTTP(w, r)
	require.NoError(t, rl.Shutdown(t.Context()))
	return w
}

func TestFormat1IsRead(t *testing.T) { withEachLayout(t, testFormatIsRead) }

func testFormatIsRead(t *testing.T, client redis.UniversalClient, fixture map[string]value) {
	meta := load(t, client, fixture)
	const first = "retry: 250\nevent: delta\ndata: a\ndata: b\nid: " + fixtureID + ".1\n\n"
	const second = "data: [DONE]\nid: " + fixtureID + ".2\n\n:end " + fixtureID + ".2\n"
	joined := ask(t, client, http.NotFound, "Idempotency-Key", "key-1")
	assert.Equal(t, "id: "+fixtureID+".0\n"+first+second, joined.Body.String())
	assert.Equal(t, "m", joined.Header().Get("X-Model"))
	assert.Equal(t, "id: "+fixtureID+".1\n"+second, ask(t, client, http.NotFound, "Last-Event-ID", fixtureID+".1").Body.String())
	assert.Equal(t, 204, ask(t, client, http.NotFound, "Last-Event-ID", fixtureID+".2").Code)

	require.NoError(t, client.HSet(t.Context(), meta, "v", "3").Err())
	assert.Equal(t, 503, ask(t, client, http.NotFound, "Last-Event-ID", fixtureID+".1").Code, "a later format is for a later release")
}

func allKeys(t *testing.T, client redis.UniversalClient) (keys []string) {
	var mu sync.Mutex
	require.NoError(t, serverOf(client).eachMaster(t.Context(), func(ctx context.Context, master *redis.Client) error {
		found, err := master.Keys(ctx, "*").Result()
		mu.Lock()
		defer mu.Unlock()
		keys = append(keys, found...)
		return err
	}))
	return keys
}

func TestFormat1IsWritten(t *testing.T) { withEachLayout(t, testFormatIsWritten) }

func testFormatIsWritten(t *testing.T, client redis.UniversalClient, fixture map[string]value) {
	w := ask(t, client, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("X-Model", "m")
		w.Header().Set("Set-Cookie", "secret=1")
		io.WriteString(w, "id: own\r\nevent:delta\r\ndata: a\r\ndata: b\r\n\r\n: beat\ndata: [DONE]\n\n")
	}, "Idempotency-Key", "key-1")
	assert.Equal(t, fixture, dump(t, client, strings.TrimPrefix(w.Header().Get("Content-Location"), "?stitch_stream=")[:len(fixtureID)]))
}

// dump returns all that Redis has, as a fixture would.
func dump(t *testing.T, client redis.UniversalClient, id string) map[string]value {
	ctx := t.Context()
	got := map[string]value{}
	for _, key := range allKeys(t, client) {
		assert.Positive(t, client.PTTL(ctx, key).Val(), key)
		var v value
		switch client.Type(ctx, key).Val() {
		case "hash":
			v.Hash = client.HGetAll(ctx, key).Val()
			assert.Len(t, v.Hash["read"], 13)
			v.Hash["read"] = "1790000000000"
			// These came later than the fixtures, and a reader can do without them.
			assert.NotEmpty(t, v.Hash["token"])
			delete(v.Hash, "token")
			delete(v.Hash, keyField)
		case "stream":
			for _, entry := range client.XRange(ctx, key, "-", "+").Val() {
				v.Stream = append(v.Stream, []string{entry.ID, "e", entry.Values["e"].(string)})
			}
		default:
			v.String = strings.Replace(client.Get(ctx, key).Val(), id, fixtureID, 1)
		}
		got[strings.Replace(key, id, fixtureID, 1)] = v
	}
	return got
}

// load stores a fixture, and returns the key of its hash.
func load(t *testing.T, client redis.UniversalClient, fixture map[string]value) (meta string) {
	ctx := t.Context()
	for key, v := range fixture {
		for _, entry := range v.Stream {
			require.NoError(t, client.XAdd(ctx, &redis.XAddArgs{Stream: key, ID: entry[0], Values: entry[1:]}).Err())
		}
		if v.Hash != nil {
			meta = key
			require.NoError(t, client.HSet(ctx, key, v.Hash).Err())
		} else if v.String != "" {
			require.NoError(t, client.Set(ctx, key, v.String, 0).Err())
		}
	}
	return meta
}

func TestFormat2IsReadAndWritten(t *testing.T) {
	t.Parallel()
	client, ctx := dbtest.StartRedis(t).Client(t), t.Context()
	b, stored := instanceOn(t, client), fixture(t, "format-2.json")
	header := http.Header{"Content-Type": {"application/x-ndjson"}}
	p, _, err := b.Begin(ctx, store.Run{ID: fixtureID, Owner: "owner", Request: "request", Keep: time.Minute, MaxPerOwner: 1})
	require.NoError(t, err)
	require.NoError(t, p.OpenBytes(ctx, header))
	require.NoError(t, p.Append(storetest.Events("{\"a\":1}\r\n", "\x00rest")))
	require.NoError(t, p.Finish(ctx, true))
	assert.Equal(t, stored, dump(t, client, fixtureID))

	require.NoError(t, client.FlushAll(ctx).Err())
	meta := load(t, client, stored)
	whole := store.Progress{State: store.Complete, Count: 14}
	assert.Equal(t, store.Info{Progress: whole, Owner: "owner", Request: "request", ByByte: true, Header: header}, storetest.Describe(t, b, fixtureID))
	page, err := storetest.Find(t, b, fixtureID).Read(ctx, 5)
	require.NoError(t, err)
	assert.Equal(t, store.Page{Progress: whole, Events: storetest.Events("1}\r\n", "\x00rest")}, page)

	require.NoError(t, client.Del(ctx, meta+eventsSuffix).Err())
	assert.Equal(t, store.Partial, storetest.Describe(t, b, fixtureID).State, "its chunks were evicted")
}

func TestARunningRunIsWritten(t *testing.T) {
	t.Parallel()
	client, ctx := dbtest.StartRedis(t).Client(t), t.Context()
	d := driverOn(client)
	run := &driver.Run{Token: "T", Lease: time.Minute, Run: store.Run{ID: "I", Owner: "O", Key: "K", Name: "N", Request: "R", Keep: time.Minute, MaxPerOwner: 1}}
	answer(t, d.Begin, run)
	answer(t, d.Finish, driver.Ending{Run: &driver.Run{Token: "U", Run: store.Run{ID: "I"}}, Undo: true})

	got := map[string][]string{}
	for _, key := range allKeys(t, client) {
		assert.Positive(t, client.PTTL(ctx, key).Val(), key)
		switch name := strings.TrimPrefix(key, "stitch:"); client.Type(ctx, key).Val() {
		case "hash":
			for _, field := range []string{"v", "token", "owner", "request", "key", "name"} {
				got[name] = append(got[name], client.HGet(ctx, key, field).Val())
			}
		case "zset":
			got[name] = client.ZRange(ctx, key, 0, -1).Val()
		default:
			got[name] = []string{client.Get(ctx, key).Val()}
		}
	}
	assert.Equal(t, map[string][]string{
		"stream:I": {"1", "T", "O", "R", "K", "N"}, "stream:I:lease": {"T"},
		"key:K": {"I"}, "token:{stitch:key:K}": {"T"}, "owner:O": {"T"}, "unfinished": {"T O I"}, "undone:{I}:U": {""},
		"name:N": {"I"}, "runs:{stitch:name:N}": {"I"}, "runs:{stitch:name:N}:leases": {"I", "I T"},
	}, got)
}

func TestARunWithNoTokenIsStoppedByItsOwner(t *testing.T) {
	t.Parallel()
	client := dbtest.StartRedis(t).Client(t)
	d := driverOn(client)
	meta := load(t, client, fixture(t, "format-2.json"))
	require.NoError(t, client.HDel(t.Context(), meta, "end").Err())
	require.NoError(t, client.Set(t.Context(), meta+leaseSuffix, "lease", time.Minute).Err())
	assert.Empty(t, answer(t, d.Read, driver.Query{ID: fixtureID}).Token)
	assert.False(t, answer(t, d.Stop, driver.RunID{ID: fixtureID, Owner: "other"}))
	assert.False(t, answer(t, d.Stop, driver.RunID{ID: fixtureID, Token: "earlier", Owner: "owner"}))
	assert.True(t, answer(t, d.Stop, driver.RunID{ID: fixtureID, Owner: "owner"}))
}
