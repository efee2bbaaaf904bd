package transport_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestAnswers(t *testing.T) {
	retried := func(p transport.Policy, answers ...conn) scenario {
		return scenario{policy: p, rules: endAtClose, conns: append(append([]conn{drop(ev(1))}, answers...), clean(ev(2))), want: ev(1, 2)}
	}
	final := func(p transport.Policy, r transport.Rules, answer conn, err error) scenario {
		return scenario{policy: p, rules: r, conns: []conn{drop(ev(1)), answer}, want: ev(1), err: err, cursors: []string{"", "1"}}
	}
	var p transport.Policy
	var r transport.Rules
	page := clean("<html>").with("Content-Type", "text/html")
	scenarios := map[string]scenario{
		"204":                      final(p, r, status(204), nil),
		"204 before the terminal":  final(p, terminal, status(204), transport.ErrRejected),
		"NoContentFail":            final(transport.Policy{NoContent: transport.NoContentFail}, r, status(204), transport.ErrRejected),
		"NoContentRetry":           retried(transport.Policy{NoContent: transport.NoContentRetry}, status(204)),
		"404":                      final(p, r, status(404), transport.ErrExpired),
		"410":                      final(p, r, status(410), transport.ErrExpired),
		"another media type":       final(p, r, page, transport.ErrRejected),
		"an unknown coding":        final(p, r, clean(ev(2)).with("Content-Encoding", "compress"), transport.ErrRejected),
		"an error page that hangs": retried(p, conn{Fault: ssetest.Fault{Status: 503, Body: "wait", Cut: ssetest.Stall, At: 4}}),
		"login page":               {conns: []conn{drop(ev(1)), redirect(302, "/login"), page}, want: ev(1), err: transport.ErrRejected},
	}
	for _, code := range []int{408, 409, 425, 429, 500, 502, 503, 504} {
		scenarios[fmt.Sprint(code)] = retried(p, status(code))
	}
	for _, code := range []int{201, 304, 400, 401, 403, 501} {
		scenarios[fmt.Sprint(code)] = final(p, r, status(code), transport.ErrRejected)
	}
	run(t, scenarios)
}

// failing makes the nth request fail below Stitch.
func failing(base http.RoundTripper, nth int, fail roundTripFunc) http.RoundTripper {
	n := -1
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if n++; n == nth {
			return fail(r)
		}
		return base.RoundTrip(r)
	})
}

func TestDeploy(t *testing.T) {
	server := serve(t, drop(ev(1)), conn{Fault: ssetest.Fault{Status: 502, Body: "<html>"}}, status(503), drop(ev(2)))
	base := failing(server.Client().Transport, 1, func(*http.Request) (*http.Response, error) { return nil, errRefused })
	got, err := readAll(t, &http.Client{Transport: transport.New(base, quick(transport.Policy{}))}, request(t, "GET", server.URL, ""))
	require.NoError(t, err)
	assert.Equal(t, ev(1, 2), got)
}

func TestABadCertificateIsFinal(t *testing.T) {
	server := serveAs(t, ssetest.Script{TLS: true}, clean(ev(1)))
	distrustful := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}}
	base := failing(server.Client().Transport, 1, func(r *http.Request) (*http.Response, error) {
		_, err := distrustful.RoundTrip(r)
		return nil, fmt.Errorf("middleware: %w", err)
	})
	_, err := readAll(t, &http.Client{Transport: transport.New(base, quick(transport.Policy{}))}, request(t, "GET", server.URL, ""))
	assert.Equal(t, 1, partial(t, err, transport.ErrRejected).Attempts)
	var cert *tls.CertificateVerificationError
	assert.ErrorAs(t, err, &cert)
}

func TestARefusalIsReadableFromTheError(t *testing.T) {
	for _, body := range []string{`{"error":"token ran out"}`, strings.Repeat("x", 100<<10)} {
		server := serve(t, drop(ev(1)), conn{Fault: ssetest.Fault{Status: 401, Body: body}}.with("Www-Authenticate", "Bearer"))
		_, err := get(t, server, transport.Policy{})
		resp := partial(t, err, transport.ErrRejected).Response
		assert.Equal(t, 401, resp.StatusCode)
		assert.Equal(t, "Bearer", resp.Header.Get("Www-Authenticate"))
		assert.Nil(t, resp.Request)
		got, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, body[:min(len(body), 64<<10)], string(got))
	}
}

func TestCheckRetry(t *testing.T) {
	errQuota := errors.New("out of quota")
	server := serve(t, drop(ev(1)), status(404), drop(ev(2)), conn{Fault: ssetest.Fault{Status: 429, Body: "quota"}})
	got, err := get(t, server, transport.Policy{CheckRetry: func(_ context.Context, resp *http.Response, _ error) (bool, error) {
		if body, _ := io.ReadAll(resp.Body); string(body) == "quota" {
			return false, errQuota
		}
		return true, nil
	}})
	assert.Equal(t, ev(1, 2), got)
	assert.ErrorIs(t, err, errQuota)
	body, _ := io.ReadAll(partial(t, err, transport.ErrRejected).Response.Body)
	assert.Equal(t, "quota", string(body))
}

func TestVerify(t *testing.T) {
	verify := func(err error) transport.Rules {
		return transport.Rules{Verify: func(resp *http.Response, s transport.State) error {
			if resp.Header.Get("X-Gap") == s.Cursor {
				return err
			}
			return nil
		}}
	}
	run(t, map[string]scenario{
		"a stream":  {rules: verify(transport.ErrExpired), conns: []conn{clean(ev(1)), clean(ev(9)).with("X-Gap", "1")}, want: ev(1), err: transport.ErrExpired},
		"a refusal": {rules: verify(io.EOF), conns: []conn{drop(ev(1)), status(503).with("X-Gap", "1")}, want: ev(1), err: transport.ErrRejected},
		"content":   {rules: verify(io.EOF), conns: []conn{drop(ev(1)), drop(ev(2))}, want: ev(1, 2)},
	})
}
