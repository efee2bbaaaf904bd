package sse

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/whatwg"
)

func FuzzScanner(f *testing.F) {
	for i, seed := range whatwg.Samples {
		f.Add(seed, uint64(i))
	}
	f.Fuzz(func(t *testing.T, input string, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			got      whatwg.Stream
			splitter Splitter
			raw      []byte
		)
		take := func(b *Block) error {
			raw = append(raw, b.Raw...)
			if b.ID != nil {
				got.LastID = string(b.ID)
			}
			if b.IsEvent() {
				got.Events = append(got.Events, whatwg.Event{ID: got.LastID, Type: string(b.Type), Data: string(b.JoinedData())})
			}
			return nil
		}
		for rest := []byte(input); len(rest) > 0; {
			n := 1 + random.IntN(min(len(rest), 1<<random.IntN(12)))
			require.NoError(t, splitter.Feed(rest[:n], take))
			rest = rest[n:]
		}
		require.Equal(t, input, string(raw)+string(splitter.Rest().Raw))
		if strings.HasSuffix(input, "\r") {
			// The scanner may be waiting for an LF, which means nothing more to the standard.
			require.NoError(t, splitter.Feed([]byte("\n"), take))
		}
		got.Retry, _ = splitter.Retry()

		want := whatwg.Parse(input)
		require.Equal(t, want, got)
	})
}

func blocks(t *testing.T, pieces ...string) (out []string) {
	var s Splitter
	for _, piece := range pieces {
		require.NoError(t, s.Feed([]byte(piece), func(b *Block) error {
			out = append(out, string(b.Raw))
			return nil
		}))
	}
	return out
}

func TestBlocksEndAsSoonAsTheyCan(t *testing.T) {
	assert.Equal(t, []string{":\n", "{}\n", "\n"}, blocks(t, ":\n{}\n\ndata: a\n: inside\n"))
	assert.Equal(t, []string{"data: a\r\r"}, blocks(t, "data: a\r", "\r"))
	assert.Equal(t, []string{"data: a\r\r", "\n"}, blocks(t, "data: a\r\r", "\n"))
	assert.Empty(t, blocks(t, "data: a\r\n\r"))
	assert.Equal(t, []string{"data: a\r\n\r\n"}, blocks(t, "data: a\r\n\r", "\n"))
	assert.Equal(t, []string{bom, "id: 1\n\n"}, blocks(t, bom[:1], bom[1:]+"id: 1\n\n"))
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
		var s Splitter
		require.NoError(t, s.Feed([]byte(input), nil))
		want.Raw = []byte(input)
		assert.Equal(t, want, s.Rest(), "%q", input)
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
