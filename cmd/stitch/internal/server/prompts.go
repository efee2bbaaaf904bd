package server

import (
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/request"
)

// largestPrompt bounds the memory that the proxy spends on one request.
const largestPrompt = 8 << 20

// keepingPrompts lets the protocols read a POST's JSON, as they can in a Go program. Only
// its "stream": true shows a known API at a gateway's own path.
type keepingPrompts struct{ next http.RoundTripper }

func (k keepingPrompts) RoundTrip(r *http.Request) (*http.Response, error) {
	isJSON := strings.Contains(strings.ToLower(r.Header.Get("Content-Type")), "json")
	if r.Method != http.MethodPost || !isJSON || r.ContentLength <= 0 || r.ContentLength > largestPrompt {
		return k.next.RoundTrip(r)
	}
	kept := *r
	if err := request.MakeRewindable(&kept); err != nil {
		return nil, err
	}
	rewound, err := request.Rewind(r.Context(), &kept)
	if err != nil {
		return nil, err
	}
	return k.next.RoundTrip(rewound)
}

// isRepeatedOnceKept reports whether net/http would send r again, because its body has
// been kept and it has a key. The upstream may know nothing of keys.
func isRepeatedOnceKept(r *http.Request) bool {
	return r.GetBody != nil && (r.Header["Idempotency-Key"] != nil || r.Header["X-Idempotency-Key"] != nil)
}
