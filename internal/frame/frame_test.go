package frame

import (
	"bytes"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/testsupport/whatwg"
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

// readAll reads with buffers of any size.
func readAll(t *testing.T, f Framer, src *inPieces, in Inspector, withTail bool) string {
	var got []byte
	for ended := false; !ended || f.Pending(); {
		p := make([]byte, 1+src.r.IntN(1<<src.r.IntN(11)))
		n, err := f.Read(p, src, in)
		if got = append(got, p[:n]...); err != nil {
			require.Equal(t, io.EOF, err)
			ended = true
		}
	}
	if withTail {
		got = append(got, f.Held()...)
	}
	return string(got)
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
			got := readAll(t, New(tc.format, 400), &inPieces{tc.sent, rand.New(rand.NewPCG(seed, 0))}, picky{tc.shows}, false)
			require.Equal(t, tc.want, got, "%s, seed %d", name, seed)
		}
	}
}

func FuzzEvents(f *testing.F) {
	for i, seed := range whatwg.Samples {
		f.Add(seed, uint64(i))
	}
	f.Fuzz(func(t *testing.T, input string, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			got    whatwg.Stream
			framer = New(Events, 0)
		)
		take := func(b *sse.Block) error {
			if b.ID != nil {
				got.LastID = string(b.ID)
			}
			if b.IsEvent() {
				got.Events = append(got.Events, whatwg.Event{ID: got.LastID, Type: string(b.Type), Data: string(b.Data)})
			}
			return nil
		}
		for rest := []byte(input); len(rest) > 0; {
			n := 1 + random.IntN(min(len(rest), 1<<random.IntN(12)))
			require.NoError(t, framer.Feed(rest[:n], take))
			rest = rest[n:]
		}
		require.Equal(t, input, readAll(t, New(Events, 0), &inPieces{input, random}, Each(func(*sse.Block) error { return nil }), true))
		if strings.HasSuffix(input, "\r") {
			// The scanner may be waiting for an LF, which means nothing more to the standard.
			require.NoError(t, framer.Feed([]byte("\n"), take))
		}
		got.Retry, _ = framer.Retry()

		want := whatwg.Parse(input)
		require.Equal(t, want, got)
	})
}
