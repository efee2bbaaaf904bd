package answers

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

func TestNtfysFeedOfLinesResumes(t *testing.T) {
	t.Parallel()
	ntfy := program.Find(t, "ntfy", "micromamba install -c conda-forge ntfy")
	config, addr := filepath.Join(t.TempDir(), "empty.yml"), program.FreeAddr(t)
	require.NoError(t, os.WriteFile(config, nil, 0o600))
	program.Serve(t, addr, exec.Command(ntfy, "serve", "-c", config, "--listen-http", addr))

	conns := make(chan net.Conn, 1)
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		conns <- conn
		return conn, err
	}
	client := transport.Wrap(&http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: time.Minute},
		transport.Policy{Protocols: []transport.Protocol{protocol.Ntfy()}, Delay: time.Millisecond})
	resp, err := client.Get("http://" + addr + "/topic/json")
	require.NoError(t, err)
	defer resp.Body.Close()
	lines := json.NewDecoder(resp.Body)
	var line struct{ Event, Message string }
	require.NoError(t, lines.Decode(&line))

	// Each message is published while the reader has no connection.
	for i := range 10 {
		(<-conns).Close()
		published, err := http.Post("http://"+addr+"/topic", "text/plain", strings.NewReader(fmt.Sprint(i)))
		require.NoError(t, err)
		published.Body.Close()
		for line.Event = ""; line.Event != "message"; {
			require.NoError(t, lines.Decode(&line))
		}
		require.Equal(t, fmt.Sprint(i), line.Message)
	}
}
