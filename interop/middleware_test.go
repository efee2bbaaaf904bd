package interop

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/oauth2"

	"github.com/stitch/stitch/internal/testsupport/whatwg"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// finite is a stream that says when it is over.
var finite = append(ssetest.Numbered(3), ssetest.Event{Data: "[DONE]"})

func readFinite(client *http.Client, url string) (string, error) {
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

const finiteSize = 77

func TestOAuth2BelowRefreshesAToken(t *testing.T) {
	issued := 0
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		issued++
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token":"t%d","expires_in":1}`, issued) // within oauth2's margin, so spent at once
	}))
	defer tokens.Close()
	config := oauth2.Config{Endpoint: oauth2.Endpoint{TokenURL: tokens.URL}}

	for at := range finiteSize {
		var spent string
		server := ssetest.NewServer(ssetest.Script{Events: finite, Plan: func(n int, r *http.Request) ssetest.Fault {
			switch token := r.Header.Get("Authorization"); {
			case n == 0:
				spent = token
				return ssetest.Fault{Cut: ssetest.Destroy, At: at}
			case token == spent:
				return ssetest.Fault{Status: http.StatusUnauthorized}
			}
			return ssetest.Fault{}
		}})
		body, err := readFinite(stitched(config.Client(t.Context(), &oauth2.Token{RefreshToken: "r"})), server.URL)
		server.Close()
		require.NoError(t, err)
		require.Len(t, body, finiteSize)
	}

	server := start(t, ssetest.Script{Events: finite, Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}}})
	_, err := readFinite(config.Client(t.Context(), &oauth2.Token{RefreshToken: "r"}), server.URL)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "without Stitch")
}

func TestOtelBelowGivesASpanPerConnection(t *testing.T) {
	ssetest.EveryCut(t, ssetest.Script{Events: finite}, ssetest.Destroy, func(s *ssetest.Server) (string, error) {
		spans := tracetest.NewSpanRecorder()
		provider := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
		traced := otelhttp.NewTransport(s.Client().Transport, otelhttp.WithTracerProvider(provider))
		body, err := readFinite(stitched(&http.Client{Transport: traced}), s.URL)
		assert.Len(t, spans.Ended(), len(s.Requests()))
		return body, err
	})
}

func retrying(base *http.Client) *http.Client {
	client := retryablehttp.NewClient()
	client.HTTPClient, client.Logger, client.RetryWaitMin, client.RetryWaitMax = base, nil, time.Millisecond, time.Millisecond
	return client.StandardClient()
}

func TestRetryablehttpAboveDoesNotMultiplyAttempts(t *testing.T) {
	ssetest.EveryCut(t, ssetest.Script{Events: finite}, ssetest.Destroy, func(s *ssetest.Server) (string, error) {
		return readFinite(retrying(stitched(s.Client())), s.URL)
	})

	server := start(t, ssetest.Script{Events: finite, Plan: func(n int, _ *http.Request) ssetest.Fault {
		if n == 1 {
			return ssetest.Fault{Cut: ssetest.Destroy, At: 30}
		}
		return ssetest.Fault{Status: http.StatusServiceUnavailable}
	}})
	_, err := readFinite(retrying(stitched(server.Client())), server.URL)
	assert.ErrorIs(t, err, transport.ErrExhausted)
	assert.Len(t, server.Requests(), 2+8, "two by retryablehttp to connect, and Stitch's eight")
}

func TestReverseProxyGivesOneUnbrokenStream(t *testing.T) {
	through := func(base http.RoundTripper, upstream string) (string, error) {
		target, _ := url.Parse(upstream)
		proxy := httputil.NewSingleHostReverseProxy(target)
		proxy.Transport, proxy.ErrorLog = base, log.New(io.Discard, "", 0)
		front := httptest.NewServer(proxy)
		defer front.Close()
		client := &http.Client{Transport: &http.Transport{DisableCompression: true}}
		return readFinite(client, front.URL)
	}
	ssetest.EveryCut(t, ssetest.Script{Events: finite}, ssetest.Destroy, func(s *ssetest.Server) (string, error) {
		return through(transport.New(s.Client().Transport, short()), s.URL)
	})

	server := start(t, ssetest.Script{Events: finite, Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}}})
	body, _ := through(server.Client().Transport, server.URL)
	assert.Less(t, len(whatwg.Parse(body).Events), len(finite), "without Stitch")
}
