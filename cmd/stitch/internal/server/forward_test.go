package server

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhichLocationsAreRewritten(t *testing.T) {
	upstream, _ := url.Parse("http://127.0.0.1:8000/app")
	for location, want := range map[string]string{
		"http://127.0.0.1:8000/app/a%2Fb?c#d":     "/a%2Fb?c#d",
		"https://127.0.0.1:8000/app":              "/",
		"http://127.0.0.1:8000/app//evil.example": "/.//evil.example",
		"http://127.0.0.1:8000/apple":             "",
		"http://127.0.0.1:8001/app/a":             "",
		"https://login.example/app/a":             "",
		"/app/a":                                  "",
	} {
		resp := &http.Response{Header: http.Header{"Location": {location}}, Request: &http.Request{Header: http.Header{"X-Forwarded-Proto": {"https"}}}}
		hideUpstream(resp, upstream)
		if want == "" {
			want = location
		}
		assert.Equal(t, want, resp.Header.Get("Location"))
	}
}
