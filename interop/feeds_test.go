package interop

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	r3labs "github.com/r3labs/sse/v2"
	"github.com/stretchr/testify/require"
	gosse "github.com/tmaxmax/go-sse"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

// A feed is a real server with one channel.
type feed struct {
	addr, path string
	publish    func(text string) error
}

func (f feed) url() string { return "http://" + f.addr + f.path }

func postTo(url string) func(string) error {
	return func(text string) error {
		resp, err := http.Post(url, "text/plain", strings.NewReader(text))
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if io.Copy(io.Discard, resp.Body); resp.StatusCode >= 300 {
			return fmt.Errorf("publishing: %s", resp.Status)
		}
		return nil
	}
}

func startNchan(t *testing.T) feed {
	const how, module = "apt-get install nginx libnginx-mod-nchan", "/usr/lib/nginx/modules/ngx_nchan_module.so"
	nginx := program.Find(t, "nginx", how)
	if _, err := os.Stat(module); err != nil {
		program.Missing(t, "nchan", how)
	}
	dir, addr := t.TempDir(), program.FreeAddr(t)
	config := fmt.Sprintf(`
		load_module %s;
		daemon off; master_process off; pid nginx.pid; error_log stderr;
		events {}
		http {
			access_log off;
			client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
			server {
				listen %s;
				location /pub { nchan_publisher; nchan_channel_id feed; nchan_message_buffer_length 10000; }
				location /sub { nchan_subscriber eventsource; nchan_channel_id feed; nchan_subscriber_first_message oldest; }
			}
		}`, module, addr)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600))
	program.Serve(t, addr, exec.Command(nginx, "-p", dir, "-c", "nginx.conf", "-e", "stderr"))
	return feed{addr, "/sub", postTo("http://" + addr + "/pub")}
}

func startNtfy(t *testing.T) feed {
	ntfy := program.Find(t, "ntfy", "micromamba install -c conda-forge ntfy")
	config, addr := filepath.Join(t.TempDir(), "empty.yml"), program.FreeAddr(t)
	require.NoError(t, os.WriteFile(config, nil, 0o600))
	// Its cache in memory refuses a publish while a subscriber reads the backlog.
	program.Serve(t, addr, exec.Command(ntfy, "serve", "-c", config, "--listen-http", addr, "--visitor-request-limit-burst", "100000",
		"--cache-file", filepath.Join(t.TempDir(), "cache.db"), "--cache-startup-queries", "pragma journal_mode = WAL;"))
	return feed{addr, "/topic/sse", postTo("http://" + addr + "/topic")}
}

func serveFeed(t *testing.T, handler http.Handler, path string, publish func(string) error) feed {
	server := httptest.NewServer(handler)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return feed{server.Listener.Addr().String(), path, publish}
}

func startGoSSE(t *testing.T) feed {
	replayer, err := gosse.NewFiniteReplayer(1000, true)
	require.NoError(t, err)
	server := &gosse.Server{Provider: &gosse.Joe{Replayer: replayer}}
	t.Cleanup(func() { server.Shutdown(context.Background()) })
	return serveFeed(t, server, "/", func(text string) error {
		m := &gosse.Message{}
		m.AppendData(text)
		return server.Publish(m)
	})
}

func startR3labs(t *testing.T) feed {
	server := r3labs.New()
	server.CreateStream("feed")
	t.Cleanup(server.Close)
	return serveFeed(t, server, "/?stream=feed", func(text string) error {
		server.Publish("feed", &r3labs.Event{Data: []byte(text)})
		return nil
	})
}

func TestNtfyWithAReaderThatRestartsAtEveryEvent(t *testing.T) {
	t.Parallel()
	f := startNtfy(t)
	var want, handled []string
	publish := func() {
		if len(want) < 30 {
			want = append(want, fmt.Sprint("message ", len(want)))
			require.NoError(t, f.publish(want[len(want)-1]))
		}
	}
	policy := transport.Feed()
	policy.Protocols, policy.Delay, policy.MaxBackoff = []transport.Protocol{protocol.Ntfy()}, time.Millisecond, 5*time.Millisecond
	attempts := 0
	policy.OnAttempt = func(context.Context, transport.Attempt) { attempts++ }
	client, _ := cutting(t, policy, 100, 900)

	// Every third life ends at the greeting, before the messages that were published while it was away.
	saved := ""
	for life := 0; len(handled) < 30; life++ {
		req, err := http.NewRequestWithContext(t.Context(), "GET", f.url(), nil)
		require.NoError(t, err)
		req.Header.Set("Last-Event-ID", saved)
		resp, err := client.Do(req)
		require.NoError(t, err)
		for m, err := range transport.Events(resp) {
			require.NoError(t, err)
			saved = m.Cursor
			if m.Type == "message" {
				var data struct{ Message string }
				require.NoError(t, json.Unmarshal([]byte(m.Data), &data))
				handled = append(handled, data.Message)
			}
			if m.Type == "message" || life%3 == 0 {
				break
			}
		}
		publish()
	}
	require.Equal(t, want, handled)
	require.Positive(t, attempts, "nothing was cut")
}

// ntfy's shortest delay is 10 s, and it looks for due messages every 10 s.
func TestNtfyResumesAfterAScheduledMessage(t *testing.T) {
	t.Parallel()
	f := startNtfy(t)
	var conn net.Conn
	dial := func(ctx context.Context, network, addr string) (_ net.Conn, err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, addr)
		return conn, err
	}
	client := transport.Wrap(&http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: 2 * time.Minute}, transport.Policy{
		Protocols: []transport.Protocol{protocol.Ntfy()}, Delay: time.Millisecond,
	})
	lines := bufio.NewScanner(subscribe(t, client, f.url()))
	next := func() string {
		for lines.Scan() {
			var m struct{ Event, Message string }
			if json.Unmarshal([]byte(strings.TrimPrefix(lines.Text(), "data: ")), &m) == nil && m.Event == "message" {
				return m.Message
			}
		}
		return fmt.Sprint(lines.Err())
	}

	require.NoError(t, postTo("http://"+f.addr+"/topic?delay=14s")("A"))
	require.NoError(t, f.publish("B"))
	require.Equal(t, "B", next())
	require.Equal(t, "A", next())
	conn.Close()
	require.NoError(t, f.publish("C"))
	require.Equal(t, "C", next())
}
