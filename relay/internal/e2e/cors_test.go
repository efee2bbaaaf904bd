package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAllowOrigins(t *testing.T) {
	const origin, allow = "https://app.example", "Access-Control-Allow-Origin"
	o, j := options(nil), newJob().say("a").finish()
	o.AllowOrigins = []string{"", " HTTPS://App.example:443/ "}
	o.AISDK.Path = "/run"
	s := serve(t, j, o)
	at := s.do("POST", "", "").location()

	own := [][2]string{{"GET", at}, {"GET", at + "&stitch_after=9"}, {"DELETE", at}, {"DELETE", "?stitch_key=k"}, {"GET", "/c/stream"}, {"POST", "/c/stop"}}
	for _, c := range own {
		r := s.do(c[0], c[1], "", "Origin", origin)
		assert.Equal(t, []string{origin}, r.Header[allow], c)
		assert.Equal(t, "true", r.Header.Get("Access-Control-Allow-Credentials"), c)
		assert.Contains(t, r.Header.Get("Access-Control-Expose-Headers"), "Retry-After", c)
		assert.NotContains(t, s.do(c[0], c[1], "", "Origin", "https://other.example").Header, allow, c)
		assert.NotContains(t, s.do(c[0], c[1], "").Header, allow, c)

		r = s.do("OPTIONS", c[1], "", "Origin", origin, "Access-Control-Request-Headers", "x-user")
		assert.Equal(t, 204, r.StatusCode, c)
		assert.Equal(t, "x-user", r.Header.Get("Access-Control-Allow-Headers"), c)
		assert.Contains(t, r.Header.Get("Access-Control-Allow-Methods"), c[0])
	}

	s = serve(t, http.NotFoundHandler(), o)
	for _, r := range []*reply{s.do("OPTIONS", "", "", "Origin", origin), s.do("GET", "", "", "Origin", origin), s.do("OPTIONS", at, "", "Origin", "null")} {
		assert.Equal(t, 404, r.StatusCode, "the handler's own")
		assert.NotContains(t, r.Header, allow)
	}
}
