package server

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stitch/stitch/cmd/stitch/internal/auth"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/transport"
)

// A forwarder passes requests to the upstream, and reports on that hop.
type forwarder struct {
	server *server
	// logID returns the id that joins the log lines of a request's stream.
	logID      func(context.Context) string
	logHeaders []string
	// forApplication is set where clients take this server for the upstream itself.
	forApplication, preserveHost bool
	// hasBodies is set behind the relay, which has received each request's body whole.
	hasBodies bool
}

// smallBody fits net/http's write buffer together with a usual header.
const smallBody = 3 << 10

// upstreamTransport leaves compression to the client and the upstream.
func upstreamTransport() *http.Transport {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.DisableCompression = true
	base.MaxIdleConnsPerHost = base.MaxIdleConns
	return base
}

// copyBuffers lend ReverseProxy its buffer, which it would allocate for each response.
type copyBuffers struct{ pool sync.Pool }

type copyBuffer = [32 << 10]byte

var sharedBuffers = &copyBuffers{sync.Pool{New: func() any { return new(copyBuffer) }}}

func (b *copyBuffers) Get() []byte    { return b.pool.Get().(*copyBuffer)[:] }
func (b *copyBuffers) Put(buf []byte) { b.pool.Put((*copyBuffer)(buf)) }

func (f forwarder) handler(via http.RoundTripper) http.Handler {
	proxy := &httputil.ReverseProxy{
		Transport:      via,
		Rewrite:        f.rewrite,
		ModifyResponse: f.answered,
		ErrorHandler:   f.unanswered,
		BufferPool:     sharedBuffers,
		// It would repeat, with no id, what the line for a stream's end says.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Renewed cookies go with the final answer, since ReverseProxy clears the header after a 1xx.
		delete(w.Header(), "Set-Cookie")
		proxy.ServeHTTP(w, r)
	})
}

func (f forwarder) rewrite(r *httputil.ProxyRequest) {
	// ReverseProxy has tidied these away, but the request is to pass unchanged.
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values := r.In.Header[name]; values != nil {
			r.Out.Header[name] = values
		}
	}
	if f.hasBodies && r.In.ContentLength > 0 && r.In.ContentLength <= smallBody {
		// Only a reader of this type is sent in one write with the header.
		body := make([]byte, r.In.ContentLength)
		n, _ := io.ReadFull(r.In.Body, body) // net/http reports a body that is short
		r.Out.Body = io.NopCloser(bytes.NewReader(body[:n]))
	}
	auth.RenewCookies(r.Out, renewedCookies(r.In.Context()))
	r.SetURL(f.server.Upstream)
	if f.forApplication {
		request.NoteOrigin(r.Out.Header, r.In)
	}
	if f.preserveHost {
		r.Out.Host = r.In.Host
	}
}

func (f forwarder) answered(resp *http.Response) error {
	f.server.metrics.answers.WithLabelValues(strconv.Itoa(resp.StatusCode)).Inc()
	addCookies(resp.Header, renewedCookies(resp.Request.Context()))
	if f.forApplication {
		hideUpstream(resp, f.server.Upstream)
	}
	return nil
}

// hideUpstream turns a Location that names the upstream into a path alone. The client
// then keeps the scheme and host that it used, whatever lies between it and us.
func hideUpstream(resp *http.Response, upstream *url.URL) {
	location, err := url.Parse(resp.Header.Get("Location"))
	if err != nil || location.Host == "" {
		return
	}
	// A server that trusts X-Forwarded-Proto puts that scheme before its own address.
	if strings.EqualFold(location.Scheme, resp.Request.Header.Get("X-Forwarded-Proto")) || location.Scheme == "" {
		location.Scheme = upstream.Scheme
	}
	rest, ok := strings.CutPrefix(location.EscapedPath(), strings.TrimSuffix(upstream.EscapedPath(), "/"))
	if !origin.Same(location, upstream) || !ok || (rest != "" && rest[0] != '/') {
		return
	}
	if strings.HasPrefix(rest, "//") {
		rest = "/." + rest // or it would name another host
	}
	after := url.URL{RawQuery: location.RawQuery, Fragment: location.Fragment, RawFragment: location.RawFragment}
	resp.Header.Set("Location", cmp.Or(rest, "/")+after.String())
}

func (f forwarder) unanswered(w http.ResponseWriter, r *http.Request, err error) {
	if r.Context().Err() == nil {
		f.server.metrics.unanswered.Inc()
		attrs := []slog.Attr{slog.String("cause", failure.Scrub(err.Error(), r.Header))}
		if f.forApplication {
			attrs = append(request.LogAttrs(r, f.logHeaders), attrs...)
		}
		f.log(r.Context(), slog.LevelWarn, "the upstream failed", attrs...)
	}
	addCookies(w.Header(), renewedCookies(r.Context()))
	http.Error(w, "stitch: the upstream did not answer", http.StatusBadGateway)
}

func (f forwarder) attempt(ctx context.Context, a transport.Attempt) {
	if a.Probe {
		return // nothing is known to be wrong
	}
	f.server.metrics.attempts.Inc()
	f.log(ctx, slog.LevelInfo, "reconnecting",
		slog.Int("attempt", a.Number), milliseconds("wait_ms", a.Wait), slog.String("cause", a.Cause.Error()))
}

func (f forwarder) connected(_ context.Context, c transport.Connection) {
	if c.Number > 1 && !c.Probe {
		f.server.metrics.reconnects.Inc()
	}
}

func (f forwarder) log(ctx context.Context, level slog.Level, message string, attrs ...slog.Attr) {
	f.server.Log.LogAttrs(ctx, level, message, append([]slog.Attr{slog.String("stream", f.logID(ctx))}, attrs...)...)
}

func milliseconds(key string, d time.Duration) slog.Attr { return slog.Int64(key, d.Milliseconds()) }
