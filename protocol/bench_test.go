package protocol_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

// BenchmarkLargePrompt sends 10 MB, with net/http and with Stitch in turn, and reports
// the ratio of their times. Rules may have to read such a body again, for its n.
func BenchmarkLargePrompt(b *testing.B) {
	const sentence = `The clerk wrote \"paid\" across the bill, and put it with the others in the drawer.\n`
	prompt := []byte(`{"messages":[{"content":"` + strings.Repeat(sentence, 10<<20/len(sentence)) + `"}],"stream":true,"n":1}`)
	for _, c := range []struct {
		name, path string
		events     []string
	}{
		{"chat", "/v1/chat/completions", []string{choice("0", "null"), choice("0", `"stop"`), done}},
		{"chat with no DONE", "/v1/chat/completions", []string{choice("0", "null"), choice("0", `"stop"`)}},
		{"chat at a path of its own", "/llm", []string{choice("0", "null"), choice("0", `"stop"`), done}},
		{"Gemini", "/m:streamGenerateContent", []string{candidate(""), candidate(`,"finishReason":"STOP"`)}},
	} {
		b.Run(c.name, func(b *testing.B) {
			next := make(chan struct{}, 1) // each event comes in a read of its own, as a model's do
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				io.Copy(io.Discard, r.Body)
				w.Header().Set("Content-Type", "text/event-stream")
				for _, e := range c.events {
					io.WriteString(w, e)
					w.(http.Flusher).Flush()
					<-next
				}
			}))
			defer server.Close()
			call := func(client *http.Client) time.Duration {
				start := time.Now()
				resp, err := client.Post(server.URL+c.path, "application/json", bytes.NewReader(prompt))
				require.NoError(b, err)
				defer resp.Body.Close()
				for _, e := range c.events {
					_, err = io.ReadFull(resp.Body, make([]byte, len(e)))
					require.NoError(b, err)
					next <- struct{}{}
				}
				_, err = io.ReadAll(resp.Body)
				require.NoError(b, err)
				return time.Since(start)
			}
			stitched := transport.Wrap(server.Client(), transport.Policy{})
			var without, with time.Duration
			for b.Loop() {
				without += call(server.Client())
				with += call(stitched)
			}
			b.ReportMetric(float64(with)/float64(without), "x-net/http")
		})
	}
}
