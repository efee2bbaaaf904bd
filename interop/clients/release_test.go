package clients

import (
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/release"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// The stream is no known API's, so that only the relay can say where it ends.
func countToThree(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	io.WriteString(w, "data: 1\n\ndata: 2\n\ndata: 3\n\n")
}

func TestBesideTheRelease(t *testing.T) {
	t.Parallel()
	old := release.At(t, "f2f1379")
	isBare := func(r *http.Request) bool { return r.Header.Get("X-Goog-Api-Client") != "" }

	t.Run("its transport reads from this relay", func(t *testing.T) {
		gateway := cuttingGateway(t, relay.New(http.HandlerFunc(countToThree), relay.Options{Bare: isBare}))
		addr := program.FreeAddr(t)
		program.Serve(t, addr, exec.Command(string(old), "proxy", "--listen", addr, "--to", gateway.URL, "--delay", "0", "--max-wait", "1ms"))
		readWithCuts(t, http.DefaultClient, "http://"+addr)
	})
	t.Run("this transport reads from its relay", func(t *testing.T) {
		addr := program.FreeAddr(t)
		program.Serve(t, addr, old.Relay(addr, serve(t, http.HandlerFunc(countToThree))))
		gateway := cuttingGateway(t, proxyTo(t, "http://"+addr, nil))
		readWithCuts(t, client(transport.Policy{Relayed: true, StopOnCancel: true, MaxWait: 1}), gateway.URL)
		assert.NotContains(t, methods(gateway), "DELETE")
	})
}

// cuttingGateway cuts the answer to a POST of /reset/x… or /end/x… after a byte for each x.
func cuttingGateway(t *testing.T, h http.Handler) *ssetest.Server {
	server := ssetest.NewServer(ssetest.Script{Handler: h, Plan: func(_ int, r *http.Request) ssetest.Fault {
		if r.Method != "POST" {
			return ssetest.Fault{}
		}
		how, at, _ := strings.Cut(r.URL.Path[1:], "/")
		return ssetest.Fault{Cut: map[string]ssetest.Cut{"reset": ssetest.Destroy, "end": ssetest.End}[how], At: len(at)}
	}})
	t.Cleanup(server.Close)
	return server
}

func readWithCuts(t *testing.T, client *http.Client, url string) {
	for google, size := range map[string]int{"": 240, "bare": 28} {
		for _, how := range []string{"reset", "end"} {
			for at := range size {
				req, _ := http.NewRequestWithContext(t.Context(), "POST", url+"/"+how+"/"+strings.Repeat("x", at), strings.NewReader("{}"))
				if google != "" {
					req.Header.Set("X-Goog-Api-Client", google)
				}
				resp, err := client.Do(req)
				require.NoError(t, err)
				body, err := io.ReadAll(resp.Body)
				resp.Body.Close()
				require.NoError(t, err, "%s %s at %d", google, how, at)
				require.Equal(t, []string{"data: 1", "data: 2", "data: 3"}, regexp.MustCompile("data.*").FindAllString(string(body), -1), "%s %s at %d", google, how, at)
			}
		}
	}
}
