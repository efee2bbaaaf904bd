package main

import (
	"context"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

const proxyHelp = `Usage: stitch proxy --to URL [flags]

Serves a reverse proxy whose event streams resume. Point a program's base URL
at it. A stream that stays partial breaks the program's connection, so that it
never looks complete. Other requests pass through.

Example:
  stitch proxy --to https://api.openai.com
  OPENAI_BASE_URL=http://127.0.0.1:8484/v1 python app.py
`

func proxy(ctx context.Context, args []string, c *console) error {
	flags, policy := pflag.NewFlagSet("proxy", pflag.ContinueOnError), newPolicy()
	var site siteFlags
	site.add(flags, "127.0.0.1:8484")
	addPaceFlags(flags, policy)
	addRuleFlags(flags, policy)
	if err := site.parse(flags, args, proxyHelp, c); err != nil {
		return err
	}
	mayStream := func(r *http.Request) bool { return acceptsStream(r) || policy.RulesFor(r) != &policy.Rules }
	return site.serve(ctx, reverseProxy(site.upstream, policy, mayStream, c), func() error { return nil }, c)
}

// acceptsStream is false only for a request that names the types it wants, and no event stream.
func acceptsStream(r *http.Request) bool {
	accept := strings.Join(r.Header.Values("Accept"), ",")
	return accept == "" || strings.Contains(accept, "*") || sse.Accepts(r.Header)
}

// reverseProxy asks for no compression where mayStream says so, since a compressed stream cannot be resumed.
func reverseProxy(upstream *url.URL, policy *transport.Policy, mayStream func(*http.Request) bool, c *console) http.Handler {
	base := http.DefaultTransport.(*http.Transport).Clone()
	base.DisableCompression, base.MaxIdleConnsPerHost = true, base.MaxIdleConns
	policy.Logger = newLogger(c)
	return &httputil.ReverseProxy{
		Transport: transport.New(base, *policy),
		ErrorLog:  log.New(c, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			// ReverseProxy has tidied these away, but the request is to pass unchanged.
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values := r.In.Header[name]; values != nil {
					r.Out.Header[name] = values
				}
			}
			r.SetURL(upstream)
			if mayStream(r.Out) {
				r.Out.Header.Set("Accept-Encoding", "identity")
			}
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				c.say("the upstream failed: " + err.Error())
			}
			http.Error(w, "stitch: the upstream did not answer", http.StatusBadGateway)
		},
	}
}
