package interop

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
)

// The page reports only when EventSource has stopped of its own accord.
const page = `<!doctype html><script>
const seen = [], source = new EventSource("/stream");
source.onmessage = e => seen.push(e.data);
source.onerror = () => source.readyState === EventSource.CLOSED && fetch("/result", {method: "POST", body: seen.join(" ")});
</script>`

func TestChromiumResumesAndStops(t *testing.T) {
	chromium := program.Find(t, "chromium", "apt-get install chromium")
	const events = 30
	var runs atomic.Int32
	var want []string
	for i := range events {
		want = append(want, fmt.Sprint(i/2)) // in equal pairs, as tokens can be
	}
	result := make(chan string, 1)
	mux := http.NewServeMux()
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, page) })
	mux.HandleFunc("/result", func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		result <- string(body)
	})
	mux.Handle("/stream", relay.New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		for _, data := range want {
			time.Sleep(100 * time.Millisecond) // as a model writes
			fmt.Fprintf(w, "data: %s\n\n", data)
		}
	}), relay.Options{}))
	connections := 0
	server := start(t, ssetest.Script{Handler: mux, Plan: func(_ int, r *http.Request) ssetest.Fault {
		if r.URL.Path != "/stream" {
			return ssetest.Fault{}
		}
		connections++
		return ssetest.Fault{Cut: []ssetest.Cut{ssetest.End, ssetest.Destroy}[connections%2], At: 60 + 37*connections}
	}})

	profile, err := os.MkdirTemp("", "stitch-chromium")
	require.NoError(t, err)
	defer os.RemoveAll(profile)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--user-data-dir=" + profile,
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", server.URL,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	browser := exec.Command(chromium, args...)
	browser.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, browser.Start())
	defer func() {
		syscall.Kill(-browser.Process.Pid, syscall.SIGKILL)
		browser.Wait()
	}()

	select {
	case got := <-result:
		assert.Equal(t, strings.Join(want, " "), got)
	case <-time.After(2 * time.Minute):
		require.FailNow(t, "EventSource did not stop")
	}
	assert.EqualValues(t, 1, runs.Load())
	server.Close()
	assert.Greater(t, connections, 5)
}
