package server

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stitch/stitch/cmd/stitch/internal/auth"
	"github.com/stitch/stitch/relay"
)

// A login asks --auth-url who sent each request, and passes on the cookies that it sets.
type login struct {
	service         *auth.Service
	calls, failures prometheus.Counter
}

func newLogin(service *auth.Service, m *metrics) *login {
	return &login{
		service:  service,
		calls:    m.add.NewCounter(counter("auth_calls_total", "Requests to --auth-url.")),
		failures: m.add.NewCounter(counter("auth_failures_total", "Requests to --auth-url that it neither allowed nor denied.")),
	}
}

// A renewal takes the cookies that are set for one request, before its run begins.
type renewal struct {
	answer     http.Header // that the client gets
	setCookies []string
}

type renewalKey struct{}

// around must wrap the whole server: a client may not name itself on any path.
func (l *login) around(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		l.service.RemoveUser(r.Header)
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), renewalKey{}, &renewal{answer: w.Header()})))
	})
}

// authenticate is the relay's Options.Authenticate.
func (l *login) authenticate(r *http.Request) (string, error) {
	l.calls.Inc()
	user, setCookies, err := l.service.Ask(r)
	if _, denied := errors.AsType[*relay.DeniedError](err); err != nil && !denied && r.Context().Err() == nil {
		l.failures.Inc()
	}
	renewed := r.Context().Value(renewalKey{}).(*renewal)
	renewed.setCookies = setCookies
	addCookies(renewed.answer, setCookies)
	return user, err
}

// renewedCookies returns the Set-Cookie lines that --auth-url has sent for a request.
func renewedCookies(ctx context.Context) []string {
	if renewed, ok := ctx.Value(renewalKey{}).(*renewal); ok {
		return renewed.setCookies
	}
	return nil
}

// addCookies puts these first, since what h has was set later, and must win.
func addCookies(h http.Header, setCookies []string) {
	if len(setCookies) > 0 {
		h["Set-Cookie"] = slices.Concat(setCookies, h["Set-Cookie"])
	}
}
