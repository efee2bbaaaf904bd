package jsonline

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

func requireSameAsLibrary(t *testing.T, events []transport.RawMessage) {
	want := bytes.NewBufferString("before\xff")
	got := Append(bytes.Clone(want.Bytes()), events)
	encoder := json.NewEncoder(want)
	encoder.SetEscapeHTML(false)
	for _, e := range events {
		require.NoError(t, encoder.Encode(line{string(e.Cursor), cmp.Or(string(e.Type), "message"), string(e.Data)}))
		require.Equal(t, want.Len(), e.End, "%q", e.Data)
	}
	require.Equal(t, want.String(), string(got))
}

func TestLinesAreWhatTheStandardLibraryWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{
		"plain text", strings.Repeat(`"`, 130), strings.Repeat("\x1b[", 40), "\n", "a", " ", `"`, `\`, "é", "\u2028", "\u2029", "\uFFFD", "😀", "<&>", "message",
	}
	text := func(most int) (text []byte) {
		for range random.IntN(most) {
			text = append(text, pieces[random.IntN(len(pieces))]...)
			if random.IntN(8) == 0 {
				text = append(text, byte(random.Uint32()))
			}
		}
		return text
	}
	for range 5000 {
		events := make([]transport.RawMessage, random.IntN(4))
		for i := range events {
			events[i] = transport.RawMessage{Cursor: text(3), Type: text(3), Data: text(12)}
		}
		requireSameAsLibrary(t, events)
	}
}

func TestEveryPairOfBytes(t *testing.T) {
	events := make([]transport.RawMessage, len(table{}))
	for pair := range events {
		events[pair].Data = []byte{byte(pair), byte(pair >> 8)}
	}
	requireSameAsLibrary(t, events)
}

// A wrong draft would only be slow, which no other test notices.
func TestUsualTextNeedsNoSecondTry(t *testing.T) {
	for _, data := range []string{`{"a":"b\\"}`, "two\nlines", "\x1b[1mbold\x1b[0m", "“Füße” 東京 😀"} {
		assert.True(t, isFinal(draft(nil, []transport.RawMessage{{Data: []byte(data)}})), data)
	}
}

func TestASeparatorIsFoundAtAnyPlace(t *testing.T) {
	for before := range 20 {
		for after := range 20 {
			for _, r := range "\u2027\u2028\u2029\u202A\u3028\u2068" {
				text := strings.Repeat("a", before) + string(r) + strings.Repeat("a", after)
				require.Equal(t, r == '\u2028' || r == '\u2029', hasSeparator([]byte(text)), "%+q", text)
			}
		}
	}
}
