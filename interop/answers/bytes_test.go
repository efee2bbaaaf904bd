package answers

import (
	"bytes"
	"compress/gzip"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A gzipWriter is compressing middleware, which breaks the connection after some bytes.
type gzipWriter struct {
	http.ResponseWriter
	zip  *gzip.Writer
	left int
}

func (w *gzipWriter) WriteHeader(status int) {
	if status == http.StatusOK {
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Del("Content-Length")
		w.zip, _ = gzip.NewWriterLevel(w.ResponseWriter, gzip.HuffmanOnly)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *gzipWriter) Write(p []byte) (int, error) {
	if w.zip == nil {
		return w.ResponseWriter.Write(p)
	}
	n, err := w.zip.Write(p[:min(len(p), w.left)])
	if w.left -= n; n < len(p) {
		w.Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func (w *gzipWriter) Flush() {
	if w.zip != nil {
		w.zip.Flush()
	}
	w.ResponseWriter.(http.Flusher).Flush()
}

// zipping compresses the answers to requests that accept it, and lets each have up to limit() bytes.
func zipping(next http.Handler, limit func() int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			next.ServeHTTP(w, r)
			return
		}
		zipped := &gzipWriter{ResponseWriter: w, left: limit()}
		next.ServeHTTP(zipped, r)
		if zipped.zip != nil {
			zipped.zip.Close()
		}
	})
}

func TestRandomBytesArriveEqual(t *testing.T) {
	t.Parallel()
	answer := make([]byte, 300_000)
	rand.NewChaCha8([32]byte{}).Read(answer)
	var runs, cuts atomic.Uint64
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		sizes := rand.New(rand.NewPCG(1, runs.Add(1)))
		w.Header().Set("Content-Type", "application/octet-stream")
		w.WriteHeader(http.StatusOK)
		for rest := answer; len(rest) > 0; {
			n := min(len(rest), sizes.IntN(1<<sizes.IntN(17)))
			w.Write(rest[:n])
			w.(http.Flusher).Flush()
			rest = rest[n:]
		}
	})
	never := func() int { return len(answer) }
	atRandom := func() int { return 1 + rand.New(rand.NewPCG(2, cuts.Add(1))).IntN(len(answer)/4) }
	insists := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Accept-Encoding", "gzip")
		zipping(handler, never).ServeHTTP(w, r)
	})

	for name, base := range map[string]string{
		"gzip outside":              serve(t, zipping(storing(handler), atRandom)),
		"gzip on both sides":        serve(t, zipping(storing(zipping(handler, never)), atRandom)),
		"gzip inside":               cutterBefore(t, serve(t, storing(zipping(handler, never)))) + cutAt("reset", 77_777),
		"gzip that was not allowed": serve(t, storing(insists)),
	} {
		for _, relayed := range []bool{false, true} {
			before := runs.Load()
			resp, err := stitched(t, relayed).Post(base+"/speech", "text/plain", strings.NewReader("hi"))
			if err != nil && !relayed && name == "gzip inside" {
				continue // the reset overtook the header
			}
			require.NoError(t, err, name)
			got, err := io.ReadAll(resp.Body)
			resp.Body.Close()
			require.NoError(t, err, name)
			assert.True(t, bytes.Equal(answer, got), name)
			assert.Equal(t, before+1, runs.Load(), name)
		}
	}
	assert.Greater(t, cuts.Load(), uint64(16), "too little was cut")
}
