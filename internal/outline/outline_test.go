package outline

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var padding = strings.Repeat(" ", 2*smallBody)

func TestOf(t *testing.T) {
	long := strings.Repeat(`\\\"]}`, 10_000)
	for body, want := range map[string]string{
		"\uFEFF" + `{"a": 1}`:                 `{"a": 1}`,
		"--form" + padding:                    "",
		`{` + padding + `"a":"b\\","c": [1]}`: `{"a":"b\\","c":[1]}`,
		"\uFEFF" + `{"m":[{"id":"x","text":"` + long + `","parts":[{"a":"]"}]}],"n":2}`: `{"m":[{"id":"x","text":"","parts":[]}],"n":2}`,
		`{"id":"` + long + `"}`: `{"id":"` + string(tooLong) + `"}`,
		`{"tokens":[` + strings.Repeat("1,", largest) + `1],"n":2}`:                   `{"tokens":[],"n":2}`,
		`{"id":"a","m":[` + strings.Repeat(`{"b":["]"]},`, largest) + `1],"id2":"b"}`: `{"id":"a","m":[],"id2":"b"}`,
		`[` + strings.Repeat("1,", largest) + `1]`:                                    "",
	} {
		assert.Equal(t, want, string(Of(strings.NewReader(body))), "%.40s", body)
		assert.Equal(t, want, string(Of(iotest.OneByteReader(strings.NewReader(body)))), "%.40s", body)
	}
	assert.Nil(t, Of(io.MultiReader(strings.NewReader("{"), iotest.ErrReader(errors.New("reset")))))
}

func TestShortFieldsSurviveAnyPrompt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func(size int) string {
		out := make([]byte, random.IntN(size))
		for i := range out {
			out[i] = `\\\"""{}[]:, x`[random.IntN(14)]
		}
		return string(out)
	}
	for range 100 {
		id, stream := text(200), random.IntN(2) == 0
		body, _ := json.Marshal(map[string]any{"a": []any{map[string]any{"stream": true, "text": text(100_000)}}, "b": padding, "id": id, "stream": stream})
		got := Of(iotest.HalfReader(bytes.NewReader(body)))
		var fields struct{ ID string }
		require.NoError(t, json.Unmarshal(got, &fields))
		require.Equal(t, id, fields.ID)
		require.Equal(t, stream, AsksForStream(got))
	}
}

func BenchmarkOf(b *testing.B) {
	for name, words := range map[string]string{"prose": "A stitch in time saves nine.\n", "code": "\tfmt.Println(\"a\", \"b\")\n"} {
		body, _ := json.Marshal(map[string]any{"messages": []any{map[string]string{"content": strings.Repeat(words, 1<<20/len(words))}}})
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				Of(bytes.NewReader(body))
			}
		})
	}
}
