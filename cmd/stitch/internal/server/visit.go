package server

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/stitch/stitch/cmd/stitch/internal/auth"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/relay"
)

// A visit is what the server knows of one request to the relay. It is complete
// before the request's run begins, and stays with the run in its context.
type visit struct {
	path   string
	answer http.Header // that the client gets

	// These are what --auth-url has said.
	user       string
	setCookies []string
}

type visitKey struct{}

func withVisit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		v := &visit{path: request.LogPath(r), answer: w.Header()}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), visitKey{}, v)))
	})
}

// visitOf returns an empty visit for a request that has not gone through the relay.
func visitOf(ctx context.Context) *visit {
	if v, ok := ctx.Value(visitKey{}).(*visit); ok {
		return v
	}
	return new(visit)
}

// authenticating returns an Options.Authenticate that asks the service, counts
// its verdicts, and hands the client any cookie that it sets.
func authenticating(service *auth.Service, m *metrics) func(*http.Request) (string, error) {
	calls := m.add.NewCounter(counter("auth_calls_total", "Requests to --auth-url."))
	failures := m.add.NewCounter(counter("auth_failures_total", "Requests to --auth-url that it neither allowed nor denied."))
	return func(r *http.Request) (user string, err error) {
		calls.Inc()
		v := visitOf(r.Context())
		v.user, v.setCookies, err = service.Ask(r)
		addCookies(v.answer, v.setCookies)
		if _, denied := errors.AsType[*relay.DeniedError](err); err != nil && !denied && r.Context().Err() == nil {
			failures.Inc()
		}
		return v.user, err
	}
}

// addCookies puts these first, since what h has was set later, and must win.
func addCookies(h http.Header, setCookies []string) {
	if len(setCookies) > 0 {
		h["Set-Cookie"] = slices.Concat(setCookies, h["Set-Cookie"])
	}
}
