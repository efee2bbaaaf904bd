package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/sse"
)

// A refusal's body is read for a second, up to readSize, and quoted up to quoteSize.
const readSize, quoteSize = 64 << 10, 300

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// client follows redirects as --location says.
func (f *requestFlags) client(base http.RoundTripper) *http.Client {
	jar, _ := cookiejar.New(nil) // it has no error to return
	return &http.Client{Transport: base, Jar: jar, CheckRedirect: f.checkRedirect}
}

func (f *requestFlags) checkRedirect(next *http.Request, via []*http.Request) error {
	first := via[0]
	next.Header.Del("Referer") // it would hold the query
	switch {
	case len(via) > 10:
		return errors.New("more than ten redirects")
	case next.URL.Scheme == first.URL.Scheme && next.URL.Host == first.URL.Host:
		return nil
	case !f.location:
		return fmt.Errorf("the server redirects to %s://%s; --location follows that", next.URL.Scheme, next.URL.Host)
	case next.ContentLength != 0:
		return errors.New("a redirect would take the request's body to another origin")
	}
	for name := range next.Header {
		if name != "Accept" && name != "Last-Event-Id" {
			delete(next.Header, name)
		}
	}
	return nil
}

var errNoContent = errors.New("the server answered 204 No Content")

// open sends req, and returns its answer only if that is an event stream.
func open(client *http.Client, req *http.Request, c *console) (*http.Response, error) {
	resp, err := client.Do(req)
	if err != nil {
		return nil, withoutURL(err)
	}
	isStream := sse.IsStream(resp.StatusCode, resp.Header)
	if isStream && !sse.Encoded(resp.Header) {
		return resp, nil
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNoContent:
		return nil, errNoContent
	case isStream:
		return nil, errors.New("the stream is compressed in a way that was not asked for")
	case resp.StatusCode == http.StatusOK:
		return nil, fmt.Errorf("the answer is not an event stream: its Content-Type is %q", resp.Header.Get("Content-Type"))
	}
	return nil, fmt.Errorf("the server answered %d %s%s", resp.StatusCode, http.StatusText(resp.StatusCode), quoteBody(resp, c))
}

// quoteBody returns the start of a refusal, which usually says what to mend.
func quoteBody(resp *http.Response, c *console) string {
	defer time.AfterFunc(time.Second, func() { _ = resp.Body.Close() }).Stop()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, readSize)) // whatever came is enough
	// It is scrubbed before it is shortened, which could leave half a secret unrecognised.
	text := strings.TrimSpace(c.scrub(string(body)))
	if len(text) > quoteSize {
		text = text[:quoteSize] + "…"
	}
	if text == "" {
		return ""
	}
	return ": " + text
}
