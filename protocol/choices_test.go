package protocol

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// underWay returns choices that have read two chunks of their first.
func underWay() *choices {
	c := &choices{format: &openAIChoices, lastIndex: -1}
	for range 2 {
		c.read([]byte(`{"choices":[{"index":0,"delta":{"content":"a"}}]}`))
	}
	return c
}

var ordinaryChunks = []string{
	`{"id":"c-1","choices":[{"index":0,"delta":{"content":"next \"x\"\n"},"logprobs":null,"finish_reason":null}]}`,
	`{"choices": [{"index": 0, "delta": {"content": "a"}, "finish_reason": null}]}`,
	`{"choices":[{"delta":{"content":"a"}}]}`,
}

func TestAnOrdinaryChunkIsNotRead(t *testing.T) {
	for _, chunk := range ordinaryChunks {
		require.True(t, underWay().onlyGoesOn([]byte(chunk)), chunk)
	}
}

func FuzzAChunkThatIsNotReadChangesNothing(f *testing.F) {
	for _, chunk := range ordinaryChunks {
		f.Add([]byte(chunk))
	}
	for _, choice := range []string{
		`"index":1`, `"index" :1`, `"index":01`, `"index":0,"index":1`, `"inde\u0078":1`, `"x":0,"index":1`,
		`"finish_reason":"stop"`, `"finish_reason"	: "stop"`, `"finish_reason":1`, `"finish\u005freason":"stop"`,
		`"native_finish_reason":null,"finish_reason":"error"`,
	} {
		f.Add([]byte(`{"choices":[{` + choice + `}]}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		noted, read := underWay(), underWay()
		noted.note(data)
		read.read(data)
		require.True(t, slices.Equal(read.states, noted.states) && read.failed == noted.failed && read.countEnded == noted.countEnded)
	})
}
