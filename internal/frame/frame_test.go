package frame

import (
	"bytes"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/sse"
)

// A picky inspector drops the units that hold an x, defers those that hold a y, and shows the start of the rest.
type picky struct{ shows bool }

func (picky) Take(b *sse.Block) (Verdict, error) {
	switch {
	case bytes.Contains(b.Raw, []byte("x")):
		return Drop, nil
	case bytes.Contains(b.Raw, []byte("y")):
		return Defer, nil
	}
	return Keep, nil
}

func (picky) TakeBurst(*sse.Scanner, []byte) (int, error) { return 0, nil }

func (p picky) SeeStart([]byte) bool { return !p.shows }

type inPieces struct {
	text string
	r    *rand.Rand
}

func (p *inPieces) Read(buf []byte) (int, error) {
	n := copy(buf[:min(len(buf), 1+p.r.IntN(1<<p.r.IntN(9)))], p.text)
	if p.text = p.text[n:]; p.text == "" {
		return n, io.EOF
	}
	return n, nil
}

func TestTheResultDoesNotDependOnHowTheBytesAreSplit(t *testing.T) {
	long := strings.Repeat("z", 300)
	for name, tc := range map[string]struct {
		format     Format
		shows      bool
		sent, want string
	}{
		"events":   {Events, false, "data: a\n\ndata: x\n\n: hi\ndata: " + long + "\r\n\r\ndata: ha", "data: a\n\n: hi\ndata: " + long + "\r\n\r\n"},
		"deferred": {Events, false, "y1\ndata: a\n\ny2\ndata: x\n\ny3\n", "y1\ndata: a\n\n"},
		"shown":    {Events, true, "data: a\n\ndata: " + long + "\n\ndata: " + long, "data: a\n\ndata: " + long + "\n\ndata: " + long},
		"lines":    {Lines, false, "{}\n\nx\n" + long + "\r\n{}", "{}\n\n" + long + "\r\n"},
		"objects":  {Objects, false, "{}\n{\"a\":\"" + long + "\"}", "{}\n{\"a\":\"" + long + "\"}"},
		"bytes":    {Bytes, false, long + long, long + long},
	} {
		for seed := range uint64(300) {
			r := rand.New(rand.NewPCG(seed, 0))
			f, src := New(tc.format, 400), &inPieces{tc.sent, r}
			var got []byte
			for ended := false; !ended || f.Pending(); {
				p := make([]byte, 1+r.IntN(1<<r.IntN(11)))
				n, err := f.Read(p, src, picky{tc.shows})
				if got = append(got, p[:n]...); err != nil {
					require.Equal(t, io.EOF, err)
					ended = true
				}
			}
			require.Equal(t, tc.want, string(got), "%s, seed %d", name, seed)
		}
	}
}
