// Middleware layers Stitch with other transports. What every connection needs,
// a token and a span, goes below it; retryablehttp may go above, or right below.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/oauth2"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server := ssetest.NewServer(ssetest.Script{
		Events: append(ssetest.Numbered(3), ssetest.Event{Data: "[DONE]"}),
		Faults: []ssetest.Fault{{Status: http.StatusServiceUnavailable}, {Cut: ssetest.Destroy, At: 30}},
	})
	defer server.Close()
	spans := tracetest.NewSpanRecorder()
	provider := trace.NewTracerProvider(trace.WithSpanProcessor(spans))

	var layers http.RoundTripper = otelhttp.NewTransport(nil, otelhttp.WithTracerProvider(provider))
	layers = &oauth2.Transport{Source: new(shortLived), Base: layers}
	layers = transport.New(layers, transport.Policy{Delay: 100 * time.Millisecond})
	client := retryablehttp.NewClient()
	client.HTTPClient.Transport, client.RetryWaitMin, client.Logger = layers, 100*time.Millisecond, nil

	resp, err := client.Get(server.URL)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	size, err := io.Copy(io.Discard, resp.Body)
	for _, r := range server.Requests() {
		fmt.Printf("%s, cursor %q\n", r.Header.Get("Authorization"), r.Cursor)
	}
	fmt.Println(size, "bytes,", len(spans.Ended()), "spans")
	return err
}

// shortLived gives tokens that are good for one request.
type shortLived struct{ issued int }

func (s *shortLived) Token() (*oauth2.Token, error) {
	s.issued++
	return &oauth2.Token{AccessToken: fmt.Sprint("token-", s.issued)}, nil
}
