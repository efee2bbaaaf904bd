package request

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHeadersInAnyLetterCase(t *testing.T) {
	req := &http.Request{Header: http.Header{"last-event-id": {"", " 7 "}}}
	assert.Equal(t, "7", Cursor(req))
	assert.Len(t, Values(req.Header, CursorHeader), 2)
	Delete(req.Header, CursorHeader)
	assert.Empty(t, req.Header)
}

func TestRewindAndMakeGET(t *testing.T) {
	req, err := http.NewRequestWithContext(t.Context(), "POST", "http://stream.invalid", strings.NewReader("prompt"))
	require.NoError(t, err)
	req.Header["content-type"] = []string{"text/plain"}
	io.ReadAll(req.Body)

	again, err := Rewind(t.Context(), req)
	require.NoError(t, err)
	body, _ := io.ReadAll(again.Body)
	assert.Equal(t, "prompt", string(body))

	MakeGET(again)
	assert.True(t, IsGET(again))
	assert.False(t, HasBody(again))
	assert.Empty(t, again.Header)
	assert.NotEmpty(t, req.Header)
}
