package redisstore

import (
	"crypto/rand"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

func check(t *testing.T, client *redis.Client) ([]string, error) {
	streams := New(client, Options{})
	defer streams.Close()
	return streams.Check(t.Context())
}

func clientWithACL(t *testing.T, server *dbtest.Redis, rules ...string) *redis.Client {
	user := rand.Text()
	require.NoError(t, server.Client(t).ACLSetUser(t.Context(), user, append([]string{"on", ">secret"}, rules...)...).Err())
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: user, Password: "secret", DB: 1})
	t.Cleanup(func() { client.Close() })
	return client
}

// documentedACL returns the rules that docs/redis.md gives for a single server.
func documentedACL(t *testing.T) []string {
	page, err := os.ReadFile("../../docs/redis.md")
	require.NoError(t, err)
	return strings.Fields(regexp.MustCompile("~stitch:[^`]*\\+ping[^`]*").FindString(strings.ReplaceAll(string(page), "\\\n", "")))
}

func TestTheDocumentedACLIsEnoughAndAllOfItIsChecked(t *testing.T) {
	t.Parallel()
	server := dbtest.StartRedis(t)
	rules := documentedACL(t)
	warnings, err := check(t, clientWithACL(t, server, rules...))
	require.NoError(t, err)
	assert.Empty(t, warnings)
	optional := func(rule string) bool { return rule == "+hdel" || rule == "+info" || rule == "+time" }
	least := clientWithACL(t, server, slices.DeleteFunc(slices.Clone(rules), optional)...)
	storetest.Run(t, instanceOn(t, least), instanceOn(t, least))

	for i, rule := range rules {
		require.NoError(t, server.Client(t).ScriptFlush(t.Context()).Err())
		warnings, err := check(t, clientWithACL(t, server, slices.Delete(slices.Clone(rules), i, i+1)...))
		switch rule {
		case "+hdel":
			assert.NoError(t, err)
		case "+info", "+time":
			assert.NoError(t, err)
			assert.Contains(t, strings.Join(warnings, ""), rule)
		default:
			assert.ErrorContains(t, err, "allow the keys ~stitch:*, the channels &stitch:*", rule)
		}
	}
}

func TestCheckWarns(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		"eviction policy is allkeys-lru": {"--maxmemory", "64mb", "--maxmemory-policy", "allkeys-lru"},
		"nearly full":                    {"--maxmemory", "1"},
	} {
		warnings, err := check(t, dbtest.StartRedis(t, args...).Client(t))
		require.NoError(t, err)
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], want)
	}
}

func TestCheckRefusesAClusterNode(t *testing.T) {
	t.Parallel()
	_, bus, _ := strings.Cut(program.FreeAddr(t), ":")
	_, err := check(t, dbtest.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus).Client(t))
	assert.ErrorContains(t, err, "NewCluster")
}

func TestCheckLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	client := dbtest.StartRedis(t).Client(t)
	_, err := check(t, client)
	require.NoError(t, err)
	assert.Eventually(t, func() bool { return len(allKeys(t, client)) == 0 }, patience, patience/1000)
}

// A node with every slot refuses scripts across slots, as a service does that has shards behind one address.
func TestShardsBehindOneAddressNeedAHashTag(t *testing.T) {
	t.Parallel()
	_, bus, _ := strings.Cut(program.FreeAddr(t), ":")
	client := dbtest.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus).Client(t)
	require.NoError(t, client.Do(t.Context(), "cluster", "addslotsrange", 0, 16383).Err())
	trial := func(prefix string) error {
		streams := New(client, Options{Prefix: prefix})
		defer streams.Close()
		return explain(streams.engine.Trial(t.Context()), streams.driver.layout)
	}
	require.NoError(t, trial("{stitch}:"))
	assert.ErrorContains(t, trial(""), "put a hash tag in the prefix")
}
