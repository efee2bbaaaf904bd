package web

import (
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
)

// randomAnswer returns a case's bytes, and a source for its other choices. The case's name is its seed.
func randomAnswer(name string) ([]byte, *rand.Rand) {
	source := rand.NewChaCha8(sha256.Sum256([]byte(name)))
	random := rand.New(source)
	answer := make([]byte, 20_000+random.IntN(200_000))
	source.Read(answer)
	return answer, random
}

func writeRandomAnswer(w http.ResponseWriter, r *http.Request) {
	answer, random := randomAnswer(r.Header.Get(caseHeader))
	w.Header().Set("Content-Type", "application/octet-stream")
	if random.IntN(2) == 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(answer)))
	}
	for len(answer) > 0 {
		size := min(1+random.IntN(1<<random.IntN(18)), len(answer))
		w.Write(answer[:size])
		http.NewResponseController(w).Flush()
		answer = answer[size:]
	}
}

// A gzipWriter compresses a 200, as middleware does.
type gzipWriter struct {
	http.ResponseWriter
	zip     *gzip.Writer
	decided bool
}

func (w *gzipWriter) WriteHeader(status int) {
	if w.decided {
		return
	}
	w.decided = true
	if status == http.StatusOK {
		w.Header().Set("Content-Encoding", "gzip")
		w.Header().Del("Content-Length")
		w.zip, _ = gzip.NewWriterLevel(w.ResponseWriter, gzip.HuffmanOnly)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *gzipWriter) Write(p []byte) (int, error) {
	if w.WriteHeader(http.StatusOK); w.zip == nil {
		return w.ResponseWriter.Write(p)
	}
	return w.zip.Write(p)
}

func (w *gzipWriter) Flush() {
	if w.WriteHeader(http.StatusOK); w.zip != nil {
		w.zip.Flush()
	}
	http.NewResponseController(w.ResponseWriter).Flush()
}

func withGzip(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			next.ServeHTTP(w, r)
			return
		}
		compressing := &gzipWriter{ResponseWriter: w}
		next.ServeHTTP(compressing, r)
		if compressing.zip != nil {
			compressing.zip.Close()
		}
	})
}

func TestRandomBytesArriveEqual(t *testing.T) {
	t.Parallel()
	tally := newTally()
	counted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tally.count(tally.runs, r.Header.Get(caseHeader), 1)
		writeRandomAnswer(w, r)
	})
	options := relay.Options{Answers: func(*http.Request) bool { return true }}
	setups := map[string]http.Handler{
		"plain":   relay.New(counted, options),
		"inside":  relay.New(withGzip(counted), options),
		"outside": withGzip(relay.New(counted, options)),
		"both":    withGzip(relay.New(withGzip(counted), options)),
	}
	const cutsEach = 3
	server := ssetest.NewServer(ssetest.Script{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			setups[strings.Fields(r.Header.Get(caseHeader))[0]].ServeHTTP(w, r)
		}),
		Plan: func(_ int, r *http.Request) ssetest.Fault {
			name := r.Header.Get(caseHeader)
			n := tally.count(tally.requests, name, 1)
			if n > cutsEach {
				return ssetest.Fault{}
			}
			_, random := randomAnswer(fmt.Sprint(name, " cut ", n))
			return ssetest.Fault{Cut: []ssetest.Cut{ssetest.Destroy, ssetest.End}[random.IntN(2)], At: random.IntN(6000)}
		},
	})
	t.Cleanup(server.Close)

	var cases []string
	for setup := range setups {
		for seed := range 12 {
			cases = append(cases, fmt.Sprint(setup, " ", seed))
		}
	}
	for name, got := range (reading{Client: "bytes", URL: server.URL}).run(t, cases...) {
		answer, _ := randomAnswer(name)
		assert.Equal(t, fmt.Sprintf("%x", sha256.Sum256(answer)), got, name)
	}
	for _, name := range cases {
		assert.Equal(t, 1, tally.count(tally.runs, name, 0), name)
		assert.Greater(t, tally.count(tally.requests, name, 0), cutsEach, name)
	}
}
