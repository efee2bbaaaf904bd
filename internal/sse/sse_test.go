package sse

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func blocks(pieces ...string) (out []string) {
	var s Scanner
	var buf []byte
	for _, piece := range pieces {
		buf = append(buf, piece...)
		for b := new(Block); s.Next(buf, b); buf = buf[len(b.Raw):] {
			out = append(out, string(b.Raw))
		}
	}
	return out
}

func TestBlocksEndAsSoonAsTheyCan(t *testing.T) {
	assert.Equal(t, []string{":\n", "{}\n", "\n"}, blocks(":\n{}\n\ndata: a\n: inside\n"))
	assert.Equal(t, []string{"data: a\r\r"}, blocks("data: a\r", "\r"))
	assert.Equal(t, []string{"data: a\r\r", "\n"}, blocks("data: a\r\r", "\n"))
	assert.Empty(t, blocks("data: a\r\n\r"))
	assert.Equal(t, []string{"data: a\r\n\r\n"}, blocks("data: a\r\n\r", "\n"))
	assert.Equal(t, []string{bom, "id: 1\n\n"}, blocks(bom[:1], bom[1:]+"id: 1\n\n"))
}

func TestRest(t *testing.T) {
	for input, want := range map[string]Block{
		": hear":           {Kind: Comment},
		"da":               {Kind: Text},
		bom[:2]:            {Kind: Text},
		"data: a":          {Data: []byte("a")},
		"id: 1\ndata: a\r": {ID: []byte("1"), Data: []byte("a")},
		"data\ndata: b":    {Data: []byte{}, Multiline: true},
	} {
		var s Scanner
		require.False(t, s.Next([]byte(input), new(Block)))
		want.Raw = []byte(input)
		assert.Equal(t, want, s.Rest([]byte(input)), "%q", input)
	}
}

func TestRetrySaturates(t *testing.T) {
	d, ok := parseRetry([]byte("99999999999999999999999"))
	assert.True(t, ok)
	assert.Greater(t, d, 200*365*24*time.Hour)
}

func TestIsMediaType(t *testing.T) {
	assert.True(t, IsMediaType(" Text/Event-Stream ; charset=UTF-8"))
	assert.False(t, IsMediaType("text/event-streams"))
}
