package answers

import (
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/pool"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

var quiet = log.New(io.Discard, "", 0)

func serve(t testing.TB, h http.Handler) string {
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = quiet
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}

func newBase(t testing.TB) *http.Transport {
	base := &http.Transport{MaxIdleConnsPerHost: 16}
	t.Cleanup(base.CloseIdleConnections)
	return base
}

// stitched is the README's client, but for its waits.
func stitched(t testing.TB, relayed bool) *http.Client {
	policy := transport.Policy{Relayed: relayed, StopOnCancel: relayed, Delay: time.Millisecond}
	return transport.Wrap(&http.Client{Transport: newBase(t), Timeout: time.Minute}, policy)
}

func isPartial(err error) bool { return errors.As(err, new(*transport.Error)) }

func parse(t testing.TB, address string) *url.URL {
	u, err := url.Parse(address)
	require.NoError(t, err)
	return u
}

func storing(h http.Handler, edits ...func(*relay.Options)) http.Handler {
	options := relay.Options{Answers: func(*http.Request) bool { return true }}
	for _, edit := range edits {
		edit(&options)
	}
	return relay.New(h, options)
}

// relayBefore returns the URL of a relay that stores all of an upstream's answers.
func relayBefore(t testing.TB, upstream string, edits ...func(*relay.Options)) string {
	proxy := httputil.NewSingleHostReverseProxy(parse(t, upstream))
	proxy.Transport, proxy.ErrorLog = relay.Upstream(newBase(t), nil), quiet
	return serve(t, storing(proxy, edits...))
}

var cuts = []string{"reset", "end"}

// cutAt is the start of a path under which a cutter cuts the answer to a POST.
func cutAt(cut string, at int) string { return fmt.Sprintf("/%s/%d", cut, at) }

// cutterBefore returns the URL of a gateway that cuts answers as their path says; see cutAt.
// Like many, it sends chunks, so that its clean end looks like the server's.
func cutterBefore(t testing.TB, upstream string) string {
	base := pool.New(newBase(t), nil)
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		parts := strings.SplitN(r.URL.RequestURI(), "/", 4)
		body, _ := io.ReadAll(r.Body)
		out, _ := http.NewRequestWithContext(r.Context(), r.Method, upstream+"/"+parts[3], strings.NewReader(string(body)))
		out.Header = r.Header
		resp, err := base.RoundTrip(out)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		defer resp.Body.Close()
		maps.Copy(w.Header(), resp.Header)
		w.Header().Del("Content-Length")
		w.WriteHeader(resp.StatusCode)
		control := http.NewResponseController(w)
		if r.Method != http.MethodPost {
			if _, err := io.Copy(w, resp.Body); err != nil {
				control.Flush()
				panic(http.ErrAbortHandler)
			}
			return
		}
		at, _ := strconv.ParseInt(parts[2], 10, 64)
		io.CopyN(w, resp.Body, at)
		if resp.Header.Get("Stitch-Run") == "" {
			io.Copy(io.Discard, resp.Body) // Ollama may answer nobody again once a client has left it
		}
		if control.Flush(); parts[1] == "reset" {
			conn, _, _ := control.Hijack()
			conn.(*net.TCPConn).SetLinger(0)
			conn.Close()
		}
	}))
}
