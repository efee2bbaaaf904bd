package dbtest

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// A PostgresPair is a primary and its asynchronous standby.
type PostgresPair struct{ primary, standby *Postgres }

// StartPostgresPair starts a pair that is ready to fail over, and ends with the test.
func StartPostgresPair(t testing.TB) *PostgresPair {
	t.Helper()
	p := &PostgresPair{StartPostgres(t), &Postgres{Addr: program.FreeAddr(t), dir: unprivilegedDir(t)}}
	p.rebuildStandby(t)
	return p
}

// rebuildStandby starts the standby from a new copy of the primary.
func (p *PostgresPair) rebuildStandby(t testing.TB) {
	t.Helper()
	require.NoError(t, os.RemoveAll(filepath.Join(p.standby.dir, "data")))
	backup := p.standby.command(t, "pg_basebackup", "--dbname="+p.primary.URL(), "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	out, err := backup.CombinedOutput()
	require.NoError(t, err, string(out))
	p.standby.Start(t)
	await(t, "the standby did not catch up", func() bool {
		return p.primary.holds(t, "EXISTS (SELECT FROM pg_stat_replication WHERE state = 'streaming')")
	})
}

// URL names both servers, and leads to the one that is the primary.
func (p *PostgresPair) URL() string {
	return PostgresURL(p.primary.Addr, p.standby.Addr) + "&target_session_attrs=read-write"
}

// Primary returns the server that is the primary at present.
func (p *PostgresPair) Primary() *Postgres { return p.primary }

// Standby returns the server that is the standby at present.
func (p *PostgresPair) Standby() *Postgres { return p.standby }

// Detach ends replication, so that the next failover loses all that is written from now on.
func (p *PostgresPair) Detach(t testing.TB) {
	t.Helper()
	p.standby.Exec(t, "ALTER SYSTEM SET primary_conninfo = ''")
	p.standby.Exec(t, "SELECT pg_reload_conf()")
	await(t, "the standby did not detach", func() bool {
		return p.standby.holds(t, "NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
	})
}

// Failover ends the primary, which first lets its standby catch up. It returns
// once the standby has been promoted, and the old primary is its standby.
func (p *PostgresPair) Failover(t testing.TB) {
	t.Helper()
	p.primary.Stop(syscall.SIGINT)
	p.Promote(t)
}

// Crash is a Failover that may lose the last writes.
func (p *PostgresPair) Crash(t testing.TB) {
	t.Helper()
	p.primary.Stop(syscall.SIGQUIT)
	p.Promote(t)
}

// Promote is the rest of a Failover, for a test that has stopped the primary itself.
func (p *PostgresPair) Promote(t testing.TB) {
	t.Helper()
	p.standby.Exec(t, "SELECT pg_promote()")
	p.primary, p.standby = p.standby, p.primary
	p.rebuildStandby(t)
}
