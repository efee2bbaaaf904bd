package background_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/background"
)

func created(response string) string {
	return "event: response.created\ndata: {\"type\":\"response.created\",\"response\":" + response + "}\n\n"
}

func cancelRequest(t *testing.T, method, target, stream string) *http.Request {
	t.Helper()
	req := httptest.NewRequestWithContext(t.Context(), method, target, strings.NewReader(`{"stream":true}`))
	req.Header = http.Header{"Authorization": {"Bearer k"}, "Idempotency-Key": {"1"}, "Content-Type": {"application/json"}}
	resp := &http.Response{
		StatusCode: http.StatusOK,
		Header:     http.Header{"Content-Type": {"text/event-stream"}},
		Body:       io.NopCloser(iotest.OneByteReader(strings.NewReader(stream))),
	}
	work := background.Watch(req, resp)
	require.Nil(t, work.CancelRequest(t.Context()), "nothing has been read")
	got, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Equal(t, stream, string(got))
	return work.CancelRequest(t.Context())
}

func TestBackgroundResponseIsCancelled(t *testing.T) {
	stream := "data: a gateway's own\n\n" + created(`{"id":"resp/1","background":true}`) + "data: {}\n\n"
	cancel := cancelRequest(t, http.MethodPost, "http://api.test/openai/v1/responses/?api-version=1", stream)
	require.NotNil(t, cancel)
	assert.Equal(t, http.MethodPost, cancel.Method)
	assert.Equal(t, "http://api.test/openai/v1/responses/resp%2F1/cancel?api-version=1", cancel.URL.String())
	assert.Equal(t, http.Header{"Authorization": {"Bearer k"}}, cancel.Header)
	assert.Nil(t, cancel.Body)
}

func TestNothingElseIsCancelled(t *testing.T) {
	inBackground := created(`{"id":"r","background":true}`)
	assert.Nil(t, cancelRequest(t, http.MethodPost, "/v1/responses", created(`{"id":"r"}`)+inBackground), "the foreground")
	assert.Nil(t, cancelRequest(t, http.MethodPost, "/v1/responses", created(`{"id":"..","background":true}`)), "an id that is no segment")
	assert.Nil(t, cancelRequest(t, http.MethodGet, "/v1/responses/r", inBackground), "a reader that did not start it")
	assert.Nil(t, cancelRequest(t, http.MethodPost, "/chat", inBackground), "an application that passes events on")
}
