package wire

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestParsePlace(t *testing.T) {
	stream := strings.Repeat("0f", IDBytes)
	place, ok := ParsePlace(stream + ".42")
	assert.True(t, ok)
	assert.Equal(t, Place{Stream: stream, After: 42}, place)
	assert.Equal(t, stream+".42", place.String())

	for _, text := range []string{"", stream, stream + ".", stream + ".-1", stream + ".9007199254740992", "0f.1", "x" + stream[1:] + ".1"} {
		_, ok := ParsePlace(text)
		assert.False(t, ok, text)
	}
}
