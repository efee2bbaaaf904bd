package relay

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOutline(t *testing.T) {
	long, padding := strings.Repeat(`\\\"]}`, 1000), strings.Repeat(" ", smallBody)
	for body, want := range map[string]string{
		"\uFEFF" + `{"a": 1}`:                `{"a": 1}`,
		"--form" + padding:                   "",
		`{"a":"b\\", "c": [1, 2]}` + padding: `{"a":"b\\","c":[1,2]}`,
		"\uFEFF" + `{"m":[{"id":"x","text":"` + long + `","parts":[{"a":"]"}]}],"n":2}` + padding: `{"m":[{"id":"x","text":"","parts":[]}],"n":2}`,
		`{"id":"` + long + `"}` + padding:                                  `{"id":"` + tooLongForALabel + `"}`,
		`{"tokens":[` + strings.Repeat("1,", largestOutline) + `1],"n":2}`: `{"tokens":[],"n":2}`,
		`[` + strings.Repeat("1,", largestOutline) + `1]`:                  "",
	} {
		for _, size := range []int{5, minPiece} {
			assert.Equal(t, want, string(outline(slices.Collect(slices.Chunk(bytes.Clone([]byte(body)), size)))), "%.40s", body)
		}
	}
}
