package webhook

import (
	"errors"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// An application answers with its status, until it is back. With none, it never answers.
type application struct {
	status              int
	retryAfter          string
	back                time.Time
	calls, open, excess atomic.Int32
}

func (a *application) RoundTrip(r *http.Request) (*http.Response, error) {
	a.calls.Add(1)
	if !a.back.IsZero() && !time.Now().Before(a.back) {
		return &http.Response{StatusCode: 204, Body: http.NoBody}, nil
	}
	if a.status != 0 {
		return &http.Response{StatusCode: a.status, Header: http.Header{"Location": {"/elsewhere"}, "Retry-After": {a.retryAfter}}, Body: http.NoBody}, nil
	}
	if a.open.Add(1) > mostAtOnce {
		a.excess.Add(1)
	}
	defer a.open.Add(-1)
	<-r.Context().Done()
	return nil, errors.New("no answer")
}

var secretURL = &url.URL{Scheme: "http", User: url.UserPassword("relay", "secret"), Host: "app.invalid", RawQuery: "secret"}

func sendOne(app *application) (took time.Duration, err error) {
	hook, began, done := New(secretURL, app), time.Now(), make(chan error, 1)
	defer hook.Close()
	hook.Send(Notice{}, func(err error) { done <- err })
	err = <-done
	return time.Since(began), err
}

func TestWhichAnswersAreTriedForFiveMinutes(t *testing.T) {
	for status, tried := range map[int]time.Duration{204: 0, 307: 0, 400: 0, 408: patience, 429: patience, 503: patience, 0: patience} {
		synctest.Test(t, func(t *testing.T) {
			app := &application{status: status}
			took, err := sendOne(app)
			assert.InDelta(t, tried, took, float64(tryTime), status)
			assert.Equal(t, tried == 0, app.calls.Load() == 1, status)
			if assert.Equal(t, status != 204, err != nil, status) && err != nil {
				assert.NotContains(t, err.Error(), "secret")
			}
		})
	}
}

func TestANoticeOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const outage = 4*time.Minute + 45*time.Second
		took, err := sendOne(&application{status: 502, back: time.Now().Add(outage)})
		assert.NoError(t, err)
		assert.LessOrEqual(t, took, outage+longestPause)
	})
}

func TestRetryAfterIsObeyed(t *testing.T) {
	for retryAfter, calls := range map[string]int32{"120": 3, "3600": 1, "0": 35, "soon": 35} {
		synctest.Test(t, func(t *testing.T) {
			app := &application{status: 429, retryAfter: retryAfter}
			_, err := sendOne(app)
			assert.ErrorContains(t, err, "429")
			assert.Equal(t, calls, app.calls.Load(), retryAfter)
		})
	}
}

func TestTheQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := new(application)
		hook := New(secretURL, app)
		defer hook.Close()
		var failed atomic.Int64
		for range mostWaiting + 1 {
			hook.Send(Notice{}, func(err error) {
				if err != nil {
					failed.Add(1)
				}
			})
		}
		assert.EqualValues(t, 1, failed.Load())
		assert.EqualValues(t, mostWaiting, hook.Waiting())

		time.Sleep(patience + 2*tryTime)
		assert.EqualValues(t, mostWaiting+1, failed.Load())
		assert.Zero(t, hook.Waiting())
		assert.Zero(t, app.excess.Load(), "too many at once")
	})
}
