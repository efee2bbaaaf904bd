package dbtest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// PostgresPassword is that of the role postgres, in every server that a test starts.
const PostgresPassword = "secret"

// Postgres is a PostgreSQL server on loopback.
type Postgres struct {
	*program.Server
	Addr     string
	dir      string
	settings []string
}

// StartPostgres starts an empty server, which ends with the test. It has
// PostgreSQL's default settings but for those given, such as "fsync=off".
func StartPostgres(t testing.TB, settings ...string) *Postgres {
	t.Helper()
	p := &Postgres{Addr: program.FreeAddr(t), dir: unprivilegedDir(t), settings: settings}
	p.makeData(t)
	p.Start(t)
	return p
}

// command finds one of PostgreSQL's programs, which Debian keeps off the PATH.
func (p *Postgres) command(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	paths, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name) // the pattern is valid
	if len(paths) == 0 {
		paths = []string{program.Find(t, name, "apt-get install postgresql")}
	}
	return unprivileged(p.dir, slices.Max(paths), args...)
}

// Start starts the server again after Stop, with its data.
func (p *Postgres) Start(t testing.TB) {
	t.Helper()
	host, port, _ := net.SplitHostPort(p.Addr)
	args := []string{"-D", "data", "-h", host, "-p", port, "-k", ""}
	for _, setting := range p.settings {
		args = append(args, "-c", setting)
	}
	server := program.Serve(t, p.Addr, p.command(t, "postgres", args...))
	// A server that is killed leaves its shared memory behind.
	t.Cleanup(func() { server.Stop(syscall.SIGQUIT) })
	p.Server = server
	await(t, "PostgreSQL did not answer", func() bool { return p.holds(t, "true") })
}

// URL leads to the server as its superuser.
func (p *Postgres) URL() string { return PostgresURL(p.Addr) }

// Exec runs SQL as the superuser.
func (p *Postgres) Exec(t testing.TB, sql string) {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), p.URL())
	require.NoError(t, err)
	defer conn.Close(t.Context()) //nolint:errcheck // the SQL has run
	_, err = conn.Exec(t.Context(), sql)
	require.NoError(t, err)
}

// holds reports whether the server answers, and finds a condition in SQL true.
func (p *Postgres) holds(t testing.TB, condition string) (held bool) {
	conn, err := pgx.Connect(t.Context(), p.URL())
	if err != nil {
		return false
	}
	defer conn.Close(t.Context()) //nolint:errcheck // it has only read
	return conn.QueryRow(t.Context(), "SELECT "+condition).Scan(&held) == nil && held
}

// PostgresURL leads to the first of these servers that answers.
func PostgresURL(addrs ...string) string {
	return "postgres://postgres:" + PostgresPassword + "@" + strings.Join(addrs, ",") + "/postgres?sslmode=disable"
}

// PostgresPool returns a new pool, which is closed with the test.
func PostgresPool(t testing.TB, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// A PgBouncer is in transaction mode.
type PgBouncer struct {
	*program.Server
	Addr string
}

// StartPgBouncer puts one in front of the server.
func (p *Postgres) StartPgBouncer(t testing.TB) PgBouncer {
	t.Helper()
	addr, dir := program.FreeAddr(t), unprivilegedDir(t)
	host, port, _ := net.SplitHostPort(addr)
	serverHost, serverPort, _ := net.SplitHostPort(p.Addr)
	users := writeForAll(t, dir, "users", fmt.Sprintf("%q %q\n", "postgres", PostgresPassword))
	// With round robin, whatever counts on a session soon fails.
	config := writeForAll(t, dir, "pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = scram-sha-256
auth_file = %s
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
server_login_retry = 1
`, serverHost, serverPort, host, port, users))
	return PgBouncer{program.Serve(t, addr, unprivileged(dir, program.Find(t, "pgbouncer", "apt-get install pgbouncer"), config)), addr}
}

// URL leads through it to the server, as its superuser.
func (b PgBouncer) URL() string { return PostgresURL(b.Addr) }

// writeForAll writes a file that an unprivileged program can read, and returns its path.
func writeForAll(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	require.NoError(t, os.Chmod(path, 0o644)) //nolint:gosec // its directory is private
	return path
}
