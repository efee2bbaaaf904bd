package origin

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSame(t *testing.T) {
	home := &url.URL{Scheme: "https", Host: "api.example"}
	for text, want := range map[string]bool{
		"HTTPS://API.example:443/other": true,
		"http://api.example":            false,
		"https://api.example:444":       false,
		"https://cdn.api.example":       false,
	} {
		u, err := url.Parse(text)
		require.NoError(t, err)
		assert.Equal(t, want, Same(home, u), text)
	}
}

func TestPublicHeader(t *testing.T) {
	got := PublicHeader(http.Header{"accept": {"*/*"}, "Last-Event-ID": {"7"}, "X-Api-Key": {"k"}, "Cookie": {"c=1"}})
	assert.Equal(t, http.Header{"Accept": {"*/*"}, "Last-Event-Id": {"7"}}, got)
}
