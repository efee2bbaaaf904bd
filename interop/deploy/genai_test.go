package deploy

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genai"

	"github.com/stitch/stitch/internal/testsupport/program"
)

func geminiChunk(text, more string) string {
	return fmt.Sprintf(`data: {"candidates":[{"content":{"role":"model","parts":[{"text":%q}]}%s}]}`+"\r\n\r\n", text, more)
}

// Google's SDK fails on any line but data, so it needs a bare stream, also after a resume.
func TestGenAIThroughTheRelay(t *testing.T) {
	rest := []string{geminiChunk("in ", ""), geminiChunk("time", `,"finishReason":"STOP"`), finish}
	for name, tc := range map[string]struct {
		client  func(*testing.T) *http.Client
		cut     bool
		rest    []string
		want    string
		partial bool
	}{
		"a plain client":    {client: func(*testing.T) *http.Client { return http.DefaultClient }, rest: rest, want: "A stitch in time"},
		"with Stitch":       {client: newClient, rest: rest, want: "A stitch in time"},
		"cut, with Stitch":  {client: newClient, cut: true, rest: rest, want: "A stitch in time"},
		"the upstream dies": {client: newClient, rest: []string{die}, want: "A stitch ", partial: true},
	} {
		t.Run(name, func(t *testing.T) {
			upstream := startStepper(t, geminiChunk("A stitch ", ""))
			link := startLink(t, startStitch(t, "relay", program.DefaultNginx(t, upstream.addr)).addr)
			client, err := genai.NewClient(t.Context(), &genai.ClientConfig{
				APIKey:      "dummy",
				Backend:     genai.BackendGeminiAPI,
				HTTPClient:  tc.client(t),
				HTTPOptions: genai.HTTPOptions{BaseURL: "http://" + program.DefaultNginx(t, link.addr)},
			})
			require.NoError(t, err)

			var text string
			var failure error
			for chunk, err := range client.Models.GenerateContentStream(t.Context(), "gemini", genai.Text("hi"), nil) {
				if err != nil {
					failure = err
					break
				}
				if text == "" {
					if tc.cut {
						require.Equal(t, 1, link.closeAll())
					}
					upstream.send(tc.rest...)
				}
				text += chunk.Text()
			}
			assert.Equal(t, tc.want, text)
			assert.Equal(t, tc.partial, failure != nil, failure)
			assert.EqualValues(t, 1, upstream.requests.Load())
		})
	}
}
