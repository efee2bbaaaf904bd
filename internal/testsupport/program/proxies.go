package program

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Nginx runs nginx with config as the inside of its http block, which must listen on addr.
func Nginx(t testing.TB, addr, config string) *Server {
	t.Helper()
	path := Find(t, "nginx", "apt-get install nginx")
	dir := t.TempDir()
	whole := `daemon off; master_process off; pid nginx.pid; error_log stderr;
		events { worker_connections 4096; }
		http {
			access_log off;
			client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
			` + config + `
		}`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(whole), 0o600))
	return Serve(t, addr, exec.Command(path, "-p", dir, "-c", "nginx.conf", "-e", "stderr")) //nolint:gosec // Serve ends it
}

// DefaultNginx puts a bare proxy_pass in front of the server at addr, and returns
// its own address. It speaks HTTP/1.0 to that server, and so takes its death for a clean end.
func DefaultNginx(t testing.TB, addr string) string {
	t.Helper()
	own := FreeAddr(t)
	Nginx(t, own, fmt.Sprintf("server { listen %s; location / { proxy_pass http://%s; } }", own, addr))
	return own
}

// HAProxy runs haproxy with config, which must bind addr.
func HAProxy(t testing.TB, addr, config string) *Server {
	t.Helper()
	path := Find(t, "haproxy", "apt-get install haproxy")
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
	return Serve(t, addr, exec.Command(path, "-db", "-f", file)) //nolint:gosec // Serve ends it
}

// DefaultHAProxy puts haproxy, with Debian's defaults, in front of the server at addr, and returns its own address.
func DefaultHAProxy(t testing.TB, addr string) string {
	t.Helper()
	own := FreeAddr(t)
	HAProxy(t, own, fmt.Sprintf(`global
	maxconn 400
defaults
	mode http
	timeout connect 5s
	timeout client 50s
	timeout server 50s
listen default
	bind %s
	server only %s
`, own, addr))
	return own
}
