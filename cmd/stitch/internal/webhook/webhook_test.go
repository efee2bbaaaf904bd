package webhook

import (
	"errors"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// An application answers every request with its status. With none, it never answers.
type application struct {
	status              int
	calls, open, excess atomic.Int32
}

func (a *application) RoundTrip(r *http.Request) (*http.Response, error) {
	a.calls.Add(1)
	if a.status != 0 {
		return &http.Response{StatusCode: a.status, Header: http.Header{"Location": {"/elsewhere"}}, Body: http.NoBody}, nil
	}
	if a.open.Add(1) > mostAtOnce {
		a.excess.Add(1)
	}
	defer a.open.Add(-1)
	<-r.Context().Done()
	return nil, errors.New("no answer")
}

var secretURL = &url.URL{Scheme: "http", User: url.UserPassword("relay", "secret"), Host: "app.invalid", RawQuery: "secret"}

func TestWhichAnswersAreTriedAgain(t *testing.T) {
	for status, tries := range map[int]int32{204: 1, 307: 1, 400: 1, 429: 4, 503: 4, 0: 4} {
		synctest.Test(t, func(t *testing.T) {
			app := &application{status: status}
			err := New(secretURL, app).Send(t.Context(), Notice{})
			assert.Equal(t, tries, app.calls.Load(), status)
			if assert.Equal(t, status != 204, err != nil, status) && err != nil {
				assert.NotContains(t, err.Error(), "secret")
			}
		})
	}
}

func TestTheQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app, began := new(application), time.Now()
		hook := New(secretURL, app)
		var waiting sync.WaitGroup
		for range mostWaiting {
			waiting.Go(func() { assert.Error(t, hook.Send(t.Context(), Notice{})) })
		}
		synctest.Wait()
		assert.ErrorContains(t, hook.Send(t.Context(), Notice{}), "waiting already")
		assert.Zero(t, time.Since(began))

		waiting.Wait()
		assert.Less(t, time.Since(began), patience+5*time.Second)
		assert.Zero(t, app.excess.Load(), "too many at once")
	})
}
