package protocol_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func dockerLines(nanos ...int) (lines string) {
	for _, n := range nanos {
		lines += fmt.Sprintf(`{"Type":"volume","Actor":{"timeNano":1},"timeNano":1700000000%09d}`+"\n", n)
	}
	return lines
}

// readDocker answers each request with the next of answers, and then with 204.
func readDocker(path, saved string, answers ...string) (text string, since []string, err error) {
	server := ssetest.NewServer(ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if since = append(since, r.FormValue("since")); len(since) > len(answers) {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		w.Header().Set("Content-Type", []string{"application/jsonl", "application/json"}[len(since)%2])
		io.WriteString(w, answers[len(since)-1])
	})})
	req, _ := http.NewRequest(http.MethodGet, server.URL+path, nil)
	if saved != "" {
		req.Header.Set("Last-Event-ID", saved)
	}
	policy := transport.Policy{Protocols: []transport.Protocol{protocol.DockerEvents()}, Delay: -1}
	resp, err := transport.Wrap(server.Client(), policy).Do(req)
	var body []byte
	if err == nil {
		body, err = io.ReadAll(resp.Body)
		resp.Body.Close()
	}
	server.Close()
	return string(body), since, err
}

func TestDockerEvents(t *testing.T) {
	for name, tc := range map[string]struct {
		path, saved string
		answers     []string
		want        string
		since       string // of the second request, or with a saved cursor the first
		err         error
	}{
		"the cursor's event comes first": {answers: []string{dockerLines(1, 2) + `{"Ty`, dockerLines(2, 3)}, want: dockerLines(1, 2, 3), since: "1700000000.000000002"},
		"it is gone":                     {answers: []string{dockerLines(1, 2), dockerLines(300)}, want: dockerLines(1, 2), err: transport.ErrExpired},
		"it is gone at the second try":   {answers: []string{dockerLines(1), dockerLines(1), "", dockerLines(9)}, want: dockerLines(1), err: transport.ErrExpired},
		"times out of order":             {answers: []string{dockerLines(1, 5, 4), dockerLines(5, 4, 6)}, want: dockerLines(1, 5, 4, 6), since: "1700000000.000000004"},
		"a saved cursor":                 {saved: "1700000000000000002", answers: []string{dockerLines(2, 3)}, want: dockerLines(3), since: "1700000000.000000002"},
		"a saved cursor that is gone":    {saved: "1700000000000000002", answers: []string{dockerLines(3)}, err: transport.ErrExpired},
		"a saved cursor of another kind": {saved: "7", answers: []string{dockerLines(3)}, err: transport.ErrExpired},
		"a drop before any event":        {answers: []string{`{"Ty`, dockerLines(2)}, err: transport.ErrExpired},
		"the same, with since":           {path: "?since=5", answers: []string{`{"Ty`, dockerLines(2)}, want: dockerLines(2), since: "5"},
		"until":                          {path: "?since=5&until=1800000000", answers: slices.Repeat([]string{dockerLines(1)}, 50), want: dockerLines(1)},
		"until, and no event":            {path: "?until=1800000000", answers: slices.Repeat([]string{""}, 50)},
	} {
		text, since, err := readDocker("/v1.52/events"+tc.path, tc.saved, tc.answers...)
		assert.ErrorIs(t, err, tc.err, name)
		assert.Equal(t, tc.want, text, name)
		if tc.since != "" {
			require.Greater(t, len(since), 1, name)
			assert.Equal(t, tc.since, since[1-min(len(tc.saved), 1)], name)
		}
	}
}

func TestDockerEventsLeavesAnEventStreamAtItsPathAlone(t *testing.T) {
	server := ssetest.NewServer(ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 25}}})
	defer server.Close()
	req, _ := http.NewRequest(http.MethodGet, server.URL+"/events", nil)
	req.Header.Set("Last-Event-ID", "1")
	resp, err := transport.Wrap(server.Client(), transport.Policy{Protocols: []transport.Protocol{protocol.DockerEvents()}, Delay: -1}).Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "id: 2\ndata: event 2\n\nid: 3\ndata: event 3\n\n", string(text))
}

func ExampleDockerEvents() {
	// This daemon has restarted, and so no longer has the cursor's event.
	daemon := ssetest.NewServer(ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.FormValue("since") == "" {
			fmt.Fprintln(w, `{"Action":"start","timeNano":1700000000000000001}`)
		} else {
			fmt.Fprintln(w, `{"Action":"die","timeNano":1700000060000000000}`)
		}
	})})
	defer daemon.Close()

	policy := transport.Policy{Protocols: []transport.Protocol{protocol.DockerEvents()}, Delay: -1}
	resp, err := transport.Wrap(daemon.Client(), policy).Get(daemon.URL + "/v1.47/events")
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	fmt.Println(strings.TrimSpace(string(text)), errors.Is(err, transport.ErrExpired))
	// Output: {"Action":"start","timeNano":1700000000000000001} true
}
