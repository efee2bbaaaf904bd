package transport

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/request"
)

// mostRedirects ends a loop that a CheckRedirect lets through.
const mostRedirects = 100

func isRedirect(status int) bool {
	switch status {
	case http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect:
		return true
	}
	return isPermanent(status)
}

func isPermanent(status int) bool {
	return status == http.StatusMovedPermanently || status == http.StatusPermanentRedirect
}

// redirected builds the request that follows via, whose first is in the stream's origin.
func redirected(via []*http.Request, to *url.URL, status int) (*http.Request, error) {
	start := via[0]
	last := via[len(via)-1]
	next := start.Clone(start.Context())
	next.URL = to
	keepsBody := status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect
	if !keepsBody || last.Method != start.Method || request.HasBody(last) != request.HasBody(start) {
		request.MakeGET(next)
	}
	if origin.Same(to, start.URL) {
		return next, nil
	}
	if request.HasBody(next) {
		return nil, errors.New("it would take the request's body to another origin")
	}
	next.Host = ""
	next.Header = origin.PublicHeader(start.Header)
	return next, nil
}

// checkRedirect says why next must not follow via, or returns nil.
func checkRedirect(p *Policy, next *http.Request, via []*http.Request) error {
	switch {
	case next.URL.Scheme != "http" && next.URL.Scheme != "https":
		return errors.New("it does not lead to an HTTP URL")
	case next.URL.Scheme == "http" && via[len(via)-1].URL.Scheme == "https":
		return errors.New("it leads from HTTPS to HTTP")
	case len(via) > mostRedirects || (p.CheckRedirect == nil && len(via) > origin.MaxRedirects):
		return fmt.Errorf("it came after %d others", len(via)-1)
	case p.CheckRedirect != nil:
		return p.CheckRedirect(next, via)
	case !origin.Same(next.URL, via[0].URL):
		return errors.New("it leads to another origin")
	}
	return nil
}

// A permanentRedirect is remembered for later attempts.
type permanentRedirect struct {
	from, to *url.URL
	status   int
}

// newPermanentRedirect sums up the redirects that took start to a URL, by a method.
func newPermanentRedirect(start *http.Request, method string, to *url.URL) *permanentRedirect {
	status := http.StatusPermanentRedirect
	if method != start.Method {
		status = http.StatusMovedPermanently
	}
	return &permanentRedirect{from: start.URL, to: to, status: status}
}

// target returns where u has moved to, or nil if that is not known. A cursor in
// the query differs from one attempt to the next, and must not be replaced by an old one.
func (r *permanentRedirect) target(u *url.URL) *url.URL {
	if r == nil || u.EscapedPath() != r.from.EscapedPath() {
		return nil
	}
	to := *r.to
	switch r.from.RawQuery {
	case u.RawQuery:
	case to.RawQuery:
		to.RawQuery = u.RawQuery
	default:
		return nil
	}
	return &to
}
