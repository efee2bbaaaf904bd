package deploy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
)

var binaries string

func TestMain(m *testing.M) {
	var err error
	binaries, err = os.MkdirTemp("", "stitch-deploy")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaries)
	os.Unsetenv("STITCH_REDIS_URL")
	os.Unsetenv("STITCH_POSTGRES_URL")
	m.Run()
}

var build = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "build", "-C", program.Root(), "-o", binaries, "./cmd/stitch").CombinedOutput()
})

// An instance is one stitch process, which can be started again at the same addresses.
type instance struct {
	*program.Server
	addr, admin string
	args, env   []string
}

// startStitch runs stitch proxy or stitch relay in front of the server at upstream.
func startStitch(t *testing.T, command, upstream string, args ...string) *instance {
	i := &instance{addr: program.FreeAddr(t), admin: program.FreeAddr(t)}
	i.args = append([]string{command, "--to", upstream, "--listen", i.addr, "--admin", i.admin}, args...)
	i.start(t)
	return i
}

// start returns once the instance is ready.
func (i *instance) start(t *testing.T) {
	out, err := build()
	require.NoError(t, err, string(out))
	cmd := exec.Command(filepath.Join(binaries, "stitch"), i.args...)
	cmd.Env = append(os.Environ(), i.env...)
	i.Server = program.Serve(t, i.addr, cmd)
	await(t, "the instance did not become ready", func() bool { return i.probe("/readyz") == http.StatusOK })
}

// probe returns the status of an admin route, or 0.
func (i *instance) probe(path string) int {
	resp, err := http.Get("http://" + i.admin + path)
	if err != nil {
		return 0
	}
	resp.Body.Close()
	return resp.StatusCode
}

func (i *instance) metrics(t *testing.T) string {
	resp, err := http.Get("http://" + i.admin + "/metrics")
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(text)
}

// startHandler returns the address of a server that ends with the test.
func startHandler(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.Listener.Addr().String()
}

func await(t *testing.T, failure string, done func() bool) {
	t.Helper()
	require.Eventually(t, done, time.Minute, 10*time.Millisecond, failure)
}

// A replicated store can replace its master: with no loss, or by a crash.
type replicated interface {
	Failover(testing.TB)
	Crash(testing.TB)
}

// startSentinel returns the store, and the flags that lead a relay to it.
func startSentinel(t *testing.T) (replicated, []string) {
	sentinel := dbtest.StartSentinel(t)
	url := "redis://" + sentinel.Addrs()[0] + "?master_name=" + dbtest.SentinelMaster
	return sentinel, []string{"--redis-mode", "sentinel", "--redis", url}
}

func startCluster(t *testing.T) (replicated, []string) {
	cluster := dbtest.StartCluster(t)
	addrs := cluster.Addrs()
	url := "redis://" + addrs[0] + "?addr=" + strings.Join(addrs[1:], "&addr=")
	return cluster, []string{"--redis-mode", "cluster", "--redis", url}
}

func startPostgresPair(t *testing.T) (replicated, []string) {
	pair := dbtest.StartPostgresPair(t)
	return pair, []string{"--postgres", pair.URL()}
}
