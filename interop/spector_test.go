package interop

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/internal/testsupport/whatwg"
)

func TestSpector(t *testing.T) {
	addr := program.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	program.Serve(t, addr, node(t, "node_modules/@typespec/spector/cmd/cli.mjs", "serve", "node_modules/@typespec/http-specs/specs",
		"--port", port, "--coverageFile", t.TempDir()+"/coverage.json"))

	fetch := func(client *http.Client, scenario string) string {
		url := "http://" + addr + "/streaming/sse/" + scenario
		var resp *http.Response
		var err error
		if scenario == "retrieve/stream" {
			resp, err = client.Post(url, "application/json", strings.NewReader(`{"query":"what is typespec?"}`))
		} else {
			resp, err = client.Get(url)
		}
		require.NoError(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err, scenario)
		require.Equal(t, http.StatusOK, resp.StatusCode, "%s: %s", scenario, body)
		return string(body)
	}
	for scenario, events := range map[string]int{
		"unnamed/receive": 3, "named/receive": 4, "retrieve/stream": 4,
		"protocol/data/with-envelope": 1, "protocol/data/without-envelope": 1,
		"protocol/id": 1, "protocol/invalid-id": 1, "protocol/retry": 1, "protocol/invalid-retry": 1,
	} {
		got := fetch(stitched(nil), scenario)
		assert.Equal(t, fetch(http.DefaultClient, scenario), got, scenario)
		assert.Len(t, whatwg.Parse(got).Events, events, scenario)
	}

	assert.Len(t, whatwg.Parse(fetch(http.DefaultClient, "protocol/reconnect")).Events, 1)
	events := whatwg.Parse(fetch(stitched(nil), "protocol/reconnect")).Events
	require.Len(t, events, 2)
	assert.Equal(t, []string{"event-1", "event-2"}, []string{events[0].ID, events[1].ID})
}
