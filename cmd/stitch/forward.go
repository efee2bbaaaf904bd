package main

import (
	"context"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// A forwarder passes requests to the upstream, and reports on that hop.
type forwarder struct {
	server *server
	// mayStream says where to ask for no compression, since a compressed stream cannot be resumed.
	mayStream func(*http.Request) bool
	// logID returns the id that joins the log lines of a request's stream.
	logID func(context.Context) string
}

// upstreamTransport leaves compression to the client and the upstream.
func upstreamTransport() *http.Transport {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.DisableCompression = true
	base.MaxIdleConnsPerHost = base.MaxIdleConns
	return base
}

// acceptsStream is false only for a request that names the types it wants, and no event stream.
func acceptsStream(r *http.Request) bool {
	accept := strings.Join(r.Header.Values("Accept"), ",")
	return accept == "" || strings.Contains(accept, "*") || sse.Accepts(r.Header)
}

func (f *forwarder) handler(via http.RoundTripper) http.Handler {
	return &httputil.ReverseProxy{
		Transport:      via,
		Rewrite:        f.rewrite,
		ModifyResponse: f.answered,
		ErrorHandler:   f.unanswered,
		// It would repeat, with no id, what the line for a stream's end says.
		ErrorLog: log.New(io.Discard, "", 0),
	}
}

func (f *forwarder) rewrite(r *httputil.ProxyRequest) {
	// ReverseProxy has tidied these away, but the request is to pass unchanged.
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := r.In.Header[name]; values != nil {
			r.Out.Header[name] = values
		}
	}
	r.SetURL(f.server.upstream)
	if f.mayStream(r.Out) {
		r.Out.Header.Set("Accept-Encoding", "identity")
	}
}

func (f *forwarder) answered(resp *http.Response) error {
	f.server.metrics.answers.WithLabelValues(strconv.Itoa(resp.StatusCode)).Inc()
	if sse.IsStream(resp.StatusCode, resp.Header) && sse.Encoded(resp.Header) {
		f.log(resp.Request.Context(), slog.LevelWarn, "the upstream compressed a stream, which will not resume")
	}
	return nil
}

func (f *forwarder) unanswered(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() == nil {
		f.server.metrics.unanswered.Inc()
		f.log(r.Context(), slog.LevelWarn, "the upstream failed", slog.String("cause", sse.Scrub(err.Error(), r.Header)))
	}
	http.Error(w, "stitch: the upstream did not answer", http.StatusBadGateway)
}

func (f *forwarder) attempt(ctx context.Context, a transport.Attempt) {
	if a.Probe {
		return // nothing is known to be wrong
	}
	f.server.metrics.attempts.Inc()
	f.log(ctx, slog.LevelInfo, "reconnecting",
		slog.Int("attempt", a.Number), milliseconds("wait_ms", a.Wait), slog.String("cause", a.Cause.Error()))
}

func (f *forwarder) connected(_ context.Context, c transport.Connection) {
	if c.Number > 1 && !c.Probe {
		f.server.metrics.reconnects.Inc()
	}
}

func (f *forwarder) log(ctx context.Context, level slog.Level, message string, attrs ...slog.Attr) {
	f.server.log.LogAttrs(ctx, level, message, append([]slog.Attr{slog.String("stream", f.logID(ctx))}, attrs...)...)
}

func milliseconds(key string, d time.Duration) slog.Attr { return slog.Int64(key, d.Milliseconds()) }
