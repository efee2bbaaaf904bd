package defaults

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"resty.dev/v3"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// behindGzip serves the script through nginx, which compresses it, and takes a broken connection for a clean end.
func behindGzip(t *testing.T, script ssetest.Script) (origin *ssetest.Server, url string) {
	origin = ssetest.NewServer(script)
	t.Cleanup(origin.Close)
	addr := program.FreeAddr(t)
	program.Nginx(t, addr, fmt.Sprintf(`gzip on; gzip_types text/event-stream; gzip_min_length 0;
		server { listen %s; location / { proxy_pass %s; proxy_buffering off; } }`, addr, origin.URL))
	return origin, "http://" + addr
}

// callers set Accept-Encoding themselves, so net/http does not decode for them.
var callers = map[string]func(t *testing.T, rt http.RoundTripper, method, base, path, body string) (string, error){
	"resty": func(t *testing.T, rt http.RoundTripper, method, base, path, body string) (string, error) {
		client := resty.NewWithClient(&http.Client{Transport: rt})
		defer client.Close()
		resp, err := client.R().SetContext(t.Context()).SetBody(body).Execute(method, base+path)
		return resp.String(), err
	},
	"ReverseProxy": func(t *testing.T, rt http.RoundTripper, method, base, path, body string) (string, error) {
		target, _ := url.Parse(base)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport = rt
		front := httptest.NewServer(proxy)
		defer front.Close()
		req, _ := http.NewRequestWithContext(t.Context(), method, front.URL+path, strings.NewReader(body))
		resp, err := front.Client().Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		return string(text), err
	},
}

// stitched returns the transport, over one that counts the answers which it leaves compressed.
func stitched() (rt http.RoundTripper, compressed *atomic.Int64) {
	compressed = new(atomic.Int64)
	return transport.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp, err := http.DefaultTransport.RoundTrip(r)
		if err == nil && resp.Header.Get("Content-Encoding") == "gzip" {
			compressed.Add(1)
		}
		return resp, err
	}), transport.Policy{}), compressed
}

func TestACompressedFeedResumes(t *testing.T) {
	t.Parallel()
	for name, call := range callers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			faults := []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}, {Cut: ssetest.End, At: 21}}
			origin, url := behindGzip(t, ssetest.Script{Events: ssetest.Numbered(3), Faults: faults})
			rt, compressed := stitched()
			text, err := call(t, rt, "GET", url, "/feed", "")
			require.NoError(t, err)
			assert.Equal(t, "id: 1\ndata: event 1\n\nid: 2\ndata: event 2\n\nid: 3\ndata: event 3", strings.TrimSpace(text))
			assert.Greater(t, len(origin.Requests()), len(faults))
			assert.Positive(t, compressed.Load())
		})
	}
}

func TestACompressedAnswerThatIsCutIsAnError(t *testing.T) {
	t.Parallel()
	const (
		first = `data: {"object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"It is safe"}}]}` + "\n\n"
		rest  = `data: {"object":"chat.completion.chunk","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n"
	)
	for name, call := range callers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			origin, url := behindGzip(t, ssetest.Script{
				Events: []ssetest.Event{{Raw: first}, {Raw: rest}},
				Faults: []ssetest.Fault{{Cut: ssetest.End, At: len(first)}},
			})
			rt, compressed := stitched()
			_, err := call(t, rt, "POST", url, "/v1/chat/completions", `{"stream":true}`)
			require.Error(t, err)
			assert.Len(t, origin.Requests(), 1)

			text, err := call(t, rt, "POST", url, "/v1/chat/completions", `{"stream":true}`)
			require.NoError(t, err)
			assert.Equal(t, strings.TrimSpace(first+rest), strings.TrimSpace(text))
			assert.EqualValues(t, 2, compressed.Load())
		})
	}
}
