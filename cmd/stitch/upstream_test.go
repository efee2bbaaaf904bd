package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
)

func TestASilentUpstreamFailsItsRun(t *testing.T) {
	app := newApplication(t)
	_, url := listen(t, "relay", "--to", app.URL, "--max-silence", "100ms", "--on-end", app.URL+"/ended")
	_, err := io.ReadAll(send(t, "POST", url+"/chat").Body)
	assert.Error(t, err)
	<-app.cancelled
	notice := <-app.notices
	assert.Equal(t, "failed", notice.Outcome)
	assert.Contains(t, notice.Cause, "silent")

	_, url = listen(t, "relay", "--to", app.URL, "--max-silence", "0")
	assert.Contains(t, readAll(t, send(t, "POST", url+"/chat?say=a&end")), "data: a\n")
}

func TestAnUpstreamsErrorIsLoggedWithItsUser(t *testing.T) {
	app := newApplication(t)
	for _, status := range []int{429, 500} {
		upstream := start(t, ssetest.Script{Faults: []ssetest.Fault{{Status: status}, {Status: status}}})
		for user, flags := range map[string][]string{"ann": {"--auth-url", app.URL + "/auth"}, "": nil} {
			server, url := listen(t, append([]string{"relay", "--to", upstream.URL}, flags...)...)
			run := send(t, "POST", url+"/chat", "Authorization", "ann-secret").Header.Get("Stitch-Run")
			awaitLog(t, server, fmt.Sprint("status=", status))
			assert.Contains(t, server.Log(), "stream="+run)
			assert.Equal(t, user != "", strings.Contains(server.Log(), "owner=ann"), server.Log())
			assert.NotContains(t, server.Log(), "secret")
		}
	}
}

func TestAStopCancelsABackgroundResponse(t *testing.T) {
	for name, tc := range map[string]struct {
		background, early bool
		flags             []string
	}{
		"while it streams":       {background: true},
		"in its grace":           {background: true, flags: []string{"--stop-grace", "10m"}},
		"before it is announced": {background: true, early: true},
		"an ordinary response":   {},
		"an ordinary one, early": {early: true},
	} {
		t.Run(name, func(t *testing.T) {
			arrived, announce, cancels := make(chan struct{}), make(chan struct{}), make(chan string, 9)
			cancelled := make(chan struct{})
			upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				io.Copy(io.Discard, r.Body)
				if r.URL.Path != "/v1/responses" {
					if cancels <- r.Method + " " + r.URL.Path + " " + r.Header.Get("Authorization"); len(cancels) == 1 {
						w.WriteHeader(http.StatusBadGateway)
					} else if len(cancels) == 2 {
						close(cancelled)
					}
					return
				}
				close(arrived)
				select {
				case <-announce:
				case <-r.Context().Done():
					return
				}
				w.Header().Set("Content-Type", "text/event-stream")
				fmt.Fprintf(w, "event: response.created\ndata: {\"type\":\"response.created\",\"sequence_number\":0,"+
					"\"response\":{\"instructions\":\"%0100000d\",\"id\":\"resp_1\",\"background\":%v}}\n\n", 0, tc.background)
				w.(http.Flusher).Flush()
				select {
				case <-cancelled:
					io.WriteString(w, "event: response.incomplete\ndata: {\"type\":\"response.incomplete\",\"sequence_number\":1}\n\n")
				case <-r.Context().Done():
				}
			}))
			t.Cleanup(upstream.Close)
			server, url := listen(t, append([]string{"relay", "--to", upstream.URL, "--log-level", "info"}, tc.flags...)...)
			url += "/v1/responses"

			req, _ := http.NewRequestWithContext(t.Context(), "POST", url, strings.NewReader(fmt.Sprintf(`{"stream":true,"background":%v}`, tc.background)))
			req.Header = http.Header{"Authorization": {"Bearer a"}, "Idempotency-Key": {"k"}, "Content-Type": {"application/json"}}
			began := make(chan struct{})
			go func() {
				defer close(began)
				if resp, err := http.DefaultClient.Do(req); assert.NoError(t, err) {
					io.CopyN(io.Discard, resp.Body, 100_000)
					resp.Body.Close()
				}
			}()
			if <-arrived; !tc.early {
				close(announce)
				<-began
			}
			assert.Equal(t, 204, send(t, "DELETE", url+"?stitch_key=k", "Authorization", "Bearer a").StatusCode)
			if <-began; tc.early && tc.background {
				close(announce)
			}

			awaitLog(t, server, "end=stopped")
			if !tc.background {
				assert.Empty(t, cancels)
			} else if assert.Len(t, cancels, 2, "the first try fails") {
				assert.Equal(t, "POST /v1/responses/resp_1/cancel Bearer a", <-cancels)
			}
		})
	}
}

func TestTheReasonForAFailureReachesTheClient(t *testing.T) {
	const reason = `{"error":{"message":"out of memory"}}`
	for _, delimited := range []bool{false, true} {
		for _, target := range []string{"GET /run", "POST /run", "POST /v1/chat/completions"} {
			upstream := start(t, ssetest.Script{CloseDelimited: delimited, Events: []ssetest.Event{{Data: `{"choices":[]}`}, {Raw: reason}}})
			_, url := listen(t, "relay", "--to", upstream.URL)
			method, path, _ := strings.Cut(target, " ")
			body, err := io.ReadAll(send(t, method, url+path).Body)
			assert.Error(t, err, target)
			assert.Contains(t, string(body), reason, "%s, ended by its close: %v", target, delimited)
			assert.Len(t, upstream.Requests(), 1, target)
		}
	}
}

func TestWhatIsOnlyLabelledAnEventStreamPasses(t *testing.T) {
	for _, pieces := range [][2]string{{"Hel", "lo"}, {"{\"n\":1}\n", "{\"n\":2}\n"}} {
		for _, target := range []string{"GET /run", "POST /run", "POST /v1/chat/completions"} {
			proceed := make(chan struct{})
			upstream := start(t, ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				io.WriteString(w, pieces[0])
				w.(http.Flusher).Flush()
				select {
				case <-proceed:
					io.WriteString(w, pieces[1])
				case <-r.Context().Done():
				}
			})})
			server, url := listen(t, "relay", "--to", upstream.URL, "--log-level", "info", "--max-silence", "10s")
			method, path, _ := strings.Cut(target, " ")
			resp := send(t, method, url+path)
			first := make([]byte, len(pieces[0]))
			_, err := io.ReadFull(resp.Body, first)
			require.NoError(t, err, "%s: %q", target, pieces)
			close(proceed)
			assert.Equal(t, pieces, [2]string{string(first), readAll(t, resp)}, target)
			awaitLog(t, server, "end=complete")
			assert.Len(t, upstream.Requests(), 1, target)
		}
	}
}

func TestACodingThatDoesNotExistIsNone(t *testing.T) {
	none := http.Header{"Content-Encoding": {"none"}}
	upstream := start(t, ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30, Header: none}, {Header: none}}})
	_, url := listen(t, "relay", "--to", upstream.URL)
	resp := send(t, "GET", url)
	assert.NotEmpty(t, resp.Header.Get("Content-Location"))
	assert.Equal(t, 3, strings.Count(readAll(t, resp), "data: "))
}
