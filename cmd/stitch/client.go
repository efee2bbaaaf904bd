package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/cookiejar"

	"github.com/stitch/stitch/internal/origin"
)

// client keeps cookies, and follows redirects as --location says.
func (f *requestFlags) client() *http.Client {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.ReadBufferSize = 1 << 20 // a backlog then takes a fraction of the system calls
	jar, _ := cookiejar.New(nil)  // it has no error to return
	return &http.Client{Transport: base, Jar: jar, CheckRedirect: f.checkRedirect}
}

func (f *requestFlags) checkRedirect(next *http.Request, via []*http.Request) error {
	next.Header.Del("Referer") // it would hold the query
	switch {
	case len(via) > origin.MaxRedirects:
		return fmt.Errorf("more than %d redirects", origin.MaxRedirects)
	case origin.Same(next.URL, via[0].URL):
		return nil
	case !f.location:
		return fmt.Errorf("the server redirects to %s://%s; --location follows that", next.URL.Scheme, next.URL.Host)
	case next.ContentLength != 0:
		return errors.New("a redirect would take the request's body to another origin")
	}
	next.Header = origin.PublicHeader(next.Header) //nolint:gosec // it takes headers off
	return nil
}
