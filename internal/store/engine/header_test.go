package engine

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStoredHeaderStaysReadable(t *testing.T) {
	for stored, header := range map[string]http.Header{
		`{"Name":["café"]}`: {"Name": {"café"}},
		`{"Name":["caf\ufffd","b"],"base64 Name":["Y2Fm6Q==","Yg=="]}`: {"Name": {"caf\xe9", "b"}},
	} {
		assert.JSONEq(t, stored, string(encodeHeader(header)))
		decoded, err := decodeHeader([]byte(stored))
		require.NoError(t, err)
		assert.Equal(t, header, decoded)
	}
}
