// Package auth asks an application who sent a request, as nginx's auth_request
// and Traefik's ForwardAuth do.
package auth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay"
)

const (
	patience = 3 * time.Second
	// longestAnswer bounds the answer's header, and what is read of its body.
	longestAnswer = 64 << 10
)

// notForwarded describe the request's own connection or body, or would ask for another answer than yes or no.
var notForwarded = []string{
	"Connection", "Keep-Alive", "Proxy-Authorization", "Proxy-Connection", "Te", "Trailer", "Upgrade",
	"Content-Encoding", "Content-Length", "Content-Type", "Expect",
	"If-Match", "If-Modified-Since", "If-None-Match", "If-Range", "If-Unmodified-Since", "Range",
	wire.StreamHeader, // it opens a stream that has no owner
}

// A Service is the application's route that says who is asking.
type Service struct {
	url        *url.URL
	userHeader string
	via        *http.Transport
}

// New returns the service at u, which names the user in userHeader. It is reached through a copy of base.
func New(u *url.URL, userHeader string, base *http.Transport) *Service {
	via := base.Clone()
	via.MaxResponseHeaderBytes = longestAnswer
	return &Service{url: u, userHeader: userHeader, via: via}
}

// RemoveUser takes off the header by which a client could claim to be somebody.
// CGI and WSGI read an underscore in a name as a hyphen, so that spelling goes too.
func (s *Service) RemoveUser(h http.Header) {
	hyphens := func(name string) string { return strings.ReplaceAll(name, "_", "-") }
	maps.DeleteFunc(h, func(name string, _ []string) bool { return strings.EqualFold(hyphens(name), hyphens(s.userHeader)) })
}

// Ask returns the user who sent r, or an error as [relay.Options.Authenticate] does. With
// either, it returns the answer's Set-Cookie lines. Answers are not cached, since only the
// application knows which headers are credentials.
func (s *Service) Ask(r *http.Request) (user string, setCookies []string, err error) {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	resp, err := s.via.RoundTrip(s.question(ctx, r)) // a transport follows no redirect
	if err != nil {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return "", nil, fmt.Errorf("--auth-url did not answer in %v", patience)
		}
		return "", nil, fmt.Errorf("--auth-url did not answer: %s", failure.Scrub(err.Error(), r.Header))
	}
	defer resp.Body.Close()
	if 0 <= resp.ContentLength && resp.ContentLength <= longestAnswer {
		_, _ = io.Copy(io.Discard, resp.Body) // only so that the connection can be used again
	}
	user, err = s.userOf(resp)
	return user, resp.Header.Values("Set-Cookie"), err
}

func (s *Service) userOf(resp *http.Response) (string, error) {
	users := resp.Header.Values(s.userHeader)
	switch status := resp.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return "", &relay.DeniedError{Status: status, Challenges: resp.Header.Values("WWW-Authenticate")}
	case status/100 != 2:
		return "", fmt.Errorf("--auth-url answered %d %s", status, http.StatusText(status))
	case len(users) > 1:
		return "", fmt.Errorf("--auth-url answered with more than one %s", s.userHeader)
	}
	return resp.Header.Get(s.userHeader), nil
}

func (s *Service) question(ctx context.Context, r *http.Request) *http.Request {
	header := r.Header.Clone()
	for _, name := range notForwarded {
		header.Del(name)
	}
	s.RemoveUser(header)
	header.Set("X-Forwarded-Method", r.Method)
	header.Set("X-Forwarded-Uri", r.URL.RequestURI())
	request.NoteOrigin(header, r)
	return (&http.Request{Method: http.MethodGet, URL: s.url, Header: header}).WithContext(ctx)
}
