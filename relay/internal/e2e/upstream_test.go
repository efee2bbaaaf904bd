package e2e

import (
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

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

func TestUpstreamAndTheRelayJudgeEachEventOnce(t *testing.T) {
	nobody := func(*http.Request) string { return "" }
	for name, tc := range map[string]struct {
		mediaType  string
		relayKnows bool
		owner      func(*http.Request) string
	}{
		"the relay knows the API":   {mediaType: "text/event-stream", relayKnows: true},
		"only Upstream does":        {mediaType: "text/event-stream"},
		"it passes for no owner":    {mediaType: "text/event-stream", relayKnows: true, owner: nobody},
		"it passes for a bad label": {mediaType: "text/plain", relayKnows: true},
	} {
		for body, whole := range map[string]bool{"data: a\n\ndata: last\n\n": true, "data: a\n\n": false} {
			t.Run(name, func(t *testing.T) {
				var judged atomic.Int32
				api := []transport.Protocol{func(*http.Request) *transport.Rules {
					return &transport.Rules{Name: "api", Terminal: func(e transport.Event) bool {
						if string(e.Data) == "a" {
							judged.Add(1)
						}
						return string(e.Data) == "last"
					}}
				}}
				upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					w.Header().Set("Content-Type", tc.mediaType)
					io.WriteString(w, body)
				}))
				defer upstream.Close()
				target, _ := url.Parse(upstream.URL)
				proxy := httputil.NewSingleHostReverseProxy(target)
				proxy.Transport = relay.Upstream(nil, func(p *transport.Policy) { p.Protocols = api })
				options := relay.Options{Owner: tc.owner}
				if tc.relayKnows {
					options.Protocols = api
				}
				front := httptest.NewServer(relay.New(proxy, options))
				defer front.Close()

				resp, err := front.Client().Post(front.URL, "application/json", strings.NewReader("{}"))
				if err == nil {
					defer resp.Body.Close()
					_, err = io.ReadAll(resp.Body)
				}
				require.Equal(t, whole, err == nil, err)
				assert.EqualValues(t, 1, judged.Load())
			})
		}
	}
}
