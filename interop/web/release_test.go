package web

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/release"
)

// released is the first release that has stitch-fetch.
const released = "f2f1379"

func TestTheReleasedClientReadsFromThisRelay(t *testing.T) {
	t.Parallel()
	// The chat example has the client in one file.
	client, err := exec.CommandContext(t.Context(), "git", "show", released+":examples/chat/page/stitch-fetch.js").Output()
	if err != nil {
		program.Missing(t, "commit "+released, "git fetch --unshallow")
	}
	server := startAPI(t, api{client: "openai", events: openAIEvents})
	server.StitchFetch = filepath.Join(t.TempDir(), "stitch-fetch.mjs")
	require.NoError(t, os.WriteFile(server.StitchFetch, client, 0o600))
	results := server.requireWhole(t, server.cuts(t, 5), "uncut")
	require.Equal(t, wholeText, results["uncut"])
	require.Equal(t, 2, server.count(server.requests, "uncut", 0), "it knows no end line")
}

func TestThisClientReadsFromTheReleasedRelay(t *testing.T) {
	t.Parallel()
	command := release.At(t, released)
	server := startAPIBehind(t, api{client: "openai", events: openAIEvents}, func(handler http.Handler) http.Handler {
		addr := program.FreeAddr(t)
		program.Serve(t, addr, command.Relay(addr, "http://"+listen(t, handler)))
		return proxyTo(addr)
	})
	// That relay ignores the id, and makes one of its own.
	server.Relayed = true
	server.requireWhole(t, server.cuts(t, 5))
}
