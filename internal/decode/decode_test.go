package decode_test

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/decode"
)

type encoder interface {
	io.WriteCloser
	Flush() error
}

// The key is a Content-Encoding. The name after a comma is no coding, and only tells two entries apart.
var encoders = map[string]func(io.Writer) encoder{
	"gzip":          func(w io.Writer) encoder { return gzip.NewWriter(w) },
	"deflate":       func(w io.Writer) encoder { return zlib.NewWriter(w) },
	"deflate, bare": func(w io.Writer) encoder { e, _ := flate.NewWriter(w, 6); return e },
	"br":            func(w io.Writer) encoder { return brotli.NewWriter(w) },
	"zstd":          func(w io.Writer) encoder { e, _ := zstd.NewWriter(w, zstd.WithWindowSize(1<<16)); return e },
}

func codings(value string) decode.Codings { return decode.Of(http.Header{"Content-Encoding": {value}}) }

func compress(coding, text string) []byte {
	var out bytes.Buffer
	e := encoders[coding](&out)
	for line := range strings.Lines(text) {
		io.WriteString(e, line)
		e.Flush()
	}
	e.Close()
	return out.Bytes()
}

func TestWhichCodingsAreDecoded(t *testing.T) {
	for _, value := range []string{"", "identity", "none", "None", "UTF-8"} {
		assert.True(t, codings(value).None(), value)
	}
	for value, known := range map[string]bool{" GZip ": true, "x-gzip": true, "br, gzip": true, "compress": false, "gzip, lz4": false, "br,br,br": false} {
		assert.False(t, codings(value).None(), value)
		assert.Equal(t, known, codings(value).Known(), value)
	}
}

// A live source fails a Read that would have had to wait.
type live struct{ bytes.Buffer }

func (l *live) Read(p []byte) (int, error) {
	if l.Len() == 0 {
		panic("the decoder waits for more")
	}
	return l.Buffer.Read(p)
}

func TestEachFlushIsHandedOverAtOnce(t *testing.T) {
	for coding, newEncoder := range encoders {
		var sent live
		var written bytes.Buffer
		r, w := codings(coding).NewReader(&sent), codings(coding).NewWriter(&written)
		e := newEncoder(io.MultiWriter(&sent, w))
		for i, size := range []int{1, 100, 100_000, 1} {
			event := fmt.Sprintf("data: %d%s\n\n", i, strings.Repeat("x", size))
			io.WriteString(e, event)
			require.NoError(t, e.Flush())
			got := make([]byte, 1<<20)
			n, err := io.ReadAtLeast(r, got, len(event))
			require.NoError(t, err, coding)
			require.Equal(t, event, string(got[:n]), coding)
			require.Equal(t, event, string(written.Next(1<<20)), coding)
		}
		require.NoError(t, e.Close())
		assert.NoError(t, w.Close(), coding)
	}
}

func TestAMemberForEachEventIsHandedOverAtOnce(t *testing.T) {
	for _, coding := range []string{"gzip", "zstd"} {
		var sent live
		r := codings(coding).NewReader(&sent)
		for _, event := range []string{"data: 1\n\n", "data: 2\n\n"} {
			e := encoders[coding](&sent)
			io.WriteString(e, event)
			e.Close()
			got := make([]byte, 100)
			n, err := r.Read(got)
			require.NoError(t, err)
			assert.Equal(t, event, string(got[:n]))
		}
	}
}

func TestEveryCutIsAnError(t *testing.T) {
	const text = "data: one\n\ndata: two\n\n"
	reset := errors.New("reset")
	for coding := range encoders {
		whole := compress(coding, text)
		got, err := io.ReadAll(codings(coding).NewReader(iotest.OneByteReader(bytes.NewReader(whole))))
		require.NoError(t, err, coding)
		require.Equal(t, text, string(got), coding)

		for at := 1; at < len(whole); at++ {
			got, err := io.ReadAll(codings(coding).NewReader(bytes.NewReader(whole[:at])))
			require.ErrorIs(t, err, io.ErrUnexpectedEOF, "%s at %d", coding, at)
			require.True(t, strings.HasPrefix(text, string(got)), "%s at %d", coding, at)

			_, err = io.ReadAll(codings(coding).NewReader(io.MultiReader(bytes.NewReader(whole[:at]), iotest.ErrReader(reset))))
			require.Equal(t, reset, err, "%s at %d", coding, at)

			w := codings(coding).NewWriter(io.Discard)
			_, err = w.Write(whole[:at])
			require.NoError(t, err)
			require.ErrorIs(t, w.Close(), io.ErrUnexpectedEOF, "%s at %d", coding, at)
		}
	}
}

func TestAWindowPastTheLimitIsRefused(t *testing.T) {
	var out bytes.Buffer
	e, _ := zstd.NewWriter(&out, zstd.WithWindowSize(16<<20), zstd.WithEncoderConcurrency(1))
	io.WriteString(e, "data: 1\n\n")
	e.Flush()
	_, err := io.ReadAll(codings("zstd").NewReader(&out))
	assert.ErrorIs(t, err, zstd.ErrWindowSizeExceeded)
}

func TestAWriterReportsWhatIsNotCompressed(t *testing.T) {
	w := codings("gzip").NewWriter(io.Discard)
	defer w.Close()
	_, err := io.WriteString(w, "data: plain text\n\n")
	assert.ErrorIs(t, err, gzip.ErrHeader)
}

func TestResponse(t *testing.T) {
	twice := compress("gzip", string(compress("br", "data: 1\n\n")))
	resp := &http.Response{
		Header:        http.Header{"Content-Encoding": {"br", "gzip"}, "Content-Length": {fmt.Sprint(len(twice))}},
		ContentLength: int64(len(twice)),
		Body:          io.NopCloser(bytes.NewReader(twice)),
	}
	require.True(t, decode.Response(resp))
	got, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "data: 1\n\n", string(got))
	assert.Equal(t, &http.Response{Header: http.Header{}, ContentLength: -1, Uncompressed: true, Body: resp.Body}, resp)

	resp.Header.Set("Content-Encoding", "compress")
	assert.False(t, decode.Response(resp))
	assert.Equal(t, "compress", resp.Header.Get("Content-Encoding"))
}
