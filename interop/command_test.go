package interop

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/standin"
	"github.com/stitch/stitch/ssetest"
)

var binaries string

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "stitch-interop"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaries)
	m.Run()
}

var build = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "build", "-C", program.Root(), "-o", binaries, "./cmd/stitch").CombinedOutput()
})

func stitch(t *testing.T, args ...string) *exec.Cmd {
	out, err := build()
	require.NoError(t, err, string(out))
	return exec.Command(filepath.Join(binaries, "stitch"), args...)
}

func listen(t *testing.T, args ...string) (*program.Server, string) {
	addr := program.FreeAddr(t)
	return program.Serve(t, addr, stitch(t, append(args, "--listen", addr)...)), "http://" + addr
}

func TestCheckVerdicts(t *testing.T) {
	for name, tc := range map[string]struct {
		start           func(*testing.T) feed
		verdict, policy string
	}{
		"nchan":  {startNchan, "exact", "transport.Policy{}"},
		"r3labs": {startR3labs, "replays", "transport.Policy{}"},
		"go-sse": {startGoSSE, "exact", "transport.Policy{}"},
		"ntfy":   {startNtfy, "exact", "protocol.Ntfy()"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := tc.start(t)
			var stdout bytes.Buffer
			cmd := stitch(t, "check", f.url(), "--json", "--watch", "5s")
			cmd.Stdout = &stdout
			require.NoError(t, cmd.Start())
			// The feed is quiet again by the time of the resume, which ntfy would mix live messages into.
			for i, tick := 0, time.Tick(100*time.Millisecond); i < 25; i++ {
				<-tick
				assert.NoError(t, f.publish(fmt.Sprint("event ", i)))
			}
			require.NoError(t, cmd.Wait(), &stdout)
			out := stdout.Bytes()
			var report struct{ Verdict, Policy, Ending string }
			require.NoError(t, json.Unmarshal(out, &report))
			assert.Equal(t, tc.verdict, report.Verdict, string(out))
			assert.Equal(t, "open", report.Ending)
			assert.Contains(t, report.Policy, tc.policy)
		})
	}
}

func TestProxyWithCurl(t *testing.T) {
	curl := program.Find(t, "curl", "apt-get install curl")
	// Every connection is cut, after about one event and a half.
	upstream := start(t, ssetest.Script{Events: finite, Gzip: true, Plan: func(_ int, r *http.Request) ssetest.Fault {
		if r.Header.Get("Accept-Encoding") != "" {
			return ssetest.Fault{Cut: ssetest.Destroy, At: 60}
		}
		return ssetest.Fault{Cut: ssetest.Destroy, At: 36}
	}})
	_, url := listen(t, "proxy", "--to", upstream.URL, "--delay", "0")

	out, err := exec.Command(curl, "-sN", "--compressed", url).Output()
	require.NoError(t, err)
	assert.Len(t, out, finiteSize)
	assert.Error(t, exec.Command(curl, "-sN", upstream.URL).Run(), "without the proxy")

	const chunk = `{"choices":[{"delta":{}}]}`
	chat := start(t, ssetest.Script{
		Events: []ssetest.Event{{Data: chunk}, {Data: chunk}, {Data: "[DONE]"}},
		Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 50}},
	})
	_, url = listen(t, "proxy", "--to", chat.URL)
	partial := exec.Command(curl, "-sN", "-d", "{}", url+"/v1/chat/completions")
	out, _ = partial.Output()
	assert.Equal(t, "data: "+chunk+"\n\n", string(out))
	assert.Equal(t, 18, partial.ProcessState.ExitCode(), "curl's code for a partial transfer")
}

func TestProxyWithOpenAIForNode(t *testing.T) {
	script := standin.Responses(true, words...)
	at := standin.Size(script, 1) + 60
	for _, cut := range []ssetest.Cut{ssetest.Destroy, ssetest.End} {
		script.Faults = []ssetest.Fault{{Cut: cut, At: at}, {Cut: cut, At: at + 60}}
		upstream := start(t, script)
		_, url := listen(t, "proxy", "--to", upstream.URL, "--delay", "0")
		out, err := node(t, "read-response.js", url+"/v1").CombinedOutput()
		require.NoError(t, err, string(out))
		assert.Equal(t, sentence+".", string(out))
		assert.Equal(t, []int{1, 2}, []int{count(upstream, "POST"), count(upstream, "GET")})

		out, _ = node(t, "read-response.js", start(t, script).URL+"/v1").Output()
		assert.NotEqual(t, sentence+".", string(out), "without the proxy")
	}
}

func TestOnlyTheCommandNeedsPrometheus(t *testing.T) {
	list := exec.Command("go", "list", "-C", program.Root(), "-deps", "./transport", "./protocol", "./relay/...", "./ssetest", "./feed")
	out, err := list.CombinedOutput()
	require.NoError(t, err, string(out))
	assert.NotContains(t, string(out), "prometheus")
}
