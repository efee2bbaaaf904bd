package e2e

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
)

type unwraps struct{ http.ResponseWriter }

func (w unwraps) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// hijacks is a wrapper from before Unwrap.
type hijacks struct{ http.ResponseWriter }

func (w hijacks) Flush() { w.ResponseWriter.(http.Flusher).Flush() }

func (w hijacks) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return w.ResponseWriter.(http.Hijacker).Hijack()
}

func recovering(wrap func(http.ResponseWriter) http.ResponseWriter) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() { recover() }()
			next.ServeHTTP(wrap(w), r)
		})
	}
}

// http10 asks as nginx does by default.
func http10(t *testing.T, server *httptest.Server) *http.Response {
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	if server.TLS != nil {
		conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
	}
	t.Cleanup(func() { conn.Close() })
	io.WriteString(conn, "POST / HTTP/1.0\r\nContent-Length: 0\r\n\r\n")
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	return resp
}

func TestAPartialStreamArrivesAndThenBreaks(t *testing.T) {
	large := strings.Repeat("x", 1<<20) // more than a socket takes at once
	if runtime.GOOS != "linux" {
		large = "x"
	}
	for name, middleware := range map[string]func(http.Handler) http.Handler{
		"alone":  func(next http.Handler) http.Handler { return next },
		"Unwrap": recovering(func(w http.ResponseWriter) http.ResponseWriter { return unwraps{w} }),
		"Hijack": recovering(func(w http.ResponseWriter) http.ResponseWriter { return hijacks{w} }),
	} {
		for _, wire := range []string{"1.0", "1.0 TLS", "1.1", "1.1 TLS", "2 TLS"} {
			if name == "Hijack" && wire == "2 TLS" {
				continue // such a wrapper leaves no way to the HTTP/2 stream
			}
			t.Run(name+" "+wire, func(t *testing.T) {
				j := newJob()
				server := httptest.NewUnstartedServer(middleware(relay.New(j, options(nil))))
				server.EnableHTTP2 = wire == "2 TLS"
				if strings.HasSuffix(wire, "TLS") {
					server.StartTLS()
				} else {
					server.Start()
				}
				defer server.Close()

				for tail, end := range map[string]string{"data: {": "⚡", "": "∎"} {
					j.say(large).say("b").write(tail).finish()
					var resp *http.Response
					if strings.HasPrefix(wire, "1.0") {
						resp = http10(t, server)
					} else {
						var err error
						resp, err = server.Client().Post(server.URL, "", nil)
						require.NoError(t, err)
					}
					got := (&reply{resp, t, bufio.NewReader(resp.Body)}).rest()
					assert.Equal(t, "… b "+end, strings.Replace(got, large, "…", 1))
					resp.Body.Close()
				}
			})
		}
	}
}
