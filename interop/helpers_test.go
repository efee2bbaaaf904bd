package interop

import (
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// short is the README's policy, but for its waits.
func short() transport.Policy {
	return transport.Policy{Delay: time.Millisecond, MaxBackoff: 20 * time.Millisecond}
}

func stitched(c *http.Client) *http.Client { return transport.Wrap(c, short()) }

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func start(t *testing.T, script ssetest.Script) *ssetest.Server {
	server := ssetest.NewServer(script)
	t.Cleanup(server.Close)
	return server
}

// atEveryByte calls try with a server that cuts its first response there, both abruptly and cleanly.
func atEveryByte(script ssetest.Script, size int, try func(s *ssetest.Server, cut ssetest.Cut, at int)) {
	for _, cut := range []ssetest.Cut{ssetest.Destroy, ssetest.End} {
		for at := range size + 1 {
			script.Faults = []ssetest.Fault{{Cut: cut, At: at}}
			func() {
				server := ssetest.NewServer(script)
				defer server.Close()
				try(server, cut, at)
			}()
		}
	}
}

func count(server *ssetest.Server, method string) (n int) {
	for _, r := range server.Requests() {
		if r.Method == method {
			n++
		}
	}
	return n
}

func isPartial(err error) bool {
	_, ok := errors.AsType[*transport.Error](err)
	return ok
}

func subscribe(t *testing.T, client *http.Client, url string) io.ReadCloser {
	req, err := http.NewRequestWithContext(t.Context(), "GET", url, nil)
	require.NoError(t, err)
	req.Header.Set("Accept", "text/event-stream")
	resp, err := client.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	require.Equal(t, http.StatusOK, resp.StatusCode)
	return resp.Body
}

// node returns a command that runs in the folder with the npm packages.
func node(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.Command(program.Find(t, "node", "install Node.js 22, from conda-forge for one"), args...)
	cmd.Dir = filepath.Join("testdata", "node")
	if _, err := os.Stat(filepath.Join(cmd.Dir, "node_modules")); err != nil {
		program.Missing(t, "node_modules", "run npm ci in interop/testdata/node")
	}
	return cmd
}
