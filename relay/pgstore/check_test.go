package pgstore

import (
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
)

func TestTenInstancesMakeTheTablesAtOnce(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	for schema, url := range map[string]string{"direct": server.URL(), "pooled": server.StartPgBouncer(t).URL()} {
		server.Exec(t, "CREATE SCHEMA "+schema)
		var connected, starting sync.WaitGroup
		connected.Add(10)
		for range 10 {
			starting.Go(func() {
				s := newStore(t, url, Options{Schema: schema})
				assert.NoError(t, s.db.conns.Ping(t.Context()))
				connected.Done()
				connected.Wait()
				warnings, err := s.Check(t.Context())
				assert.NoError(t, err)
				assert.Equal(t, schema == "pooled", len(warnings) > 0, warnings)
			})
		}
		starting.Wait()
		assert.Equal(t, 1, count(t, newDriver(t, server.URL(), Options{}), schema+".stitch_schema WHERE version = 1"))
	}
}

func TestTablesThatVanishAreMadeAgain(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	s := newStore(t, server.URL(), Options{})
	require.NoError(t, s.engine.Trial(t.Context()))
	server.Exec(t, "DROP TABLE stitch_schema, stitch_streams, stitch_chunks")
	assert.NoError(t, s.engine.Trial(t.Context()))
}

func TestCheckRefusesInWords(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t, "autovacuum=off")
	server.Exec(t, "CREATE ROLE relay LOGIN PASSWORD 'secret'; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	url := "postgres://relay:secret@" + server.Addr + "/postgres"
	refused := func(url string, o Options, says string) {
		t.Helper()
		s := newStore(t, url, o)
		defer s.Close()
		_, err := s.Check(t.Context())
		require.ErrorContains(t, err, says)
		assert.NotContains(t, err.Error(), "secret")
		t.Log(err)
	}
	refused("postgres://relay:other-secret@"+server.Addr+"/postgres", Options{}, "password authentication failed")
	refused(url+"s", Options{}, `"postgress" does not exist`)
	refused(url, Options{}, "this role cannot make them")
	refused(server.URL(), Options{Schema: "absent"}, `"absent" does not exist`)

	server.Exec(t, SQL(Options{}))
	refused(url, Options{}, "lacks a privilege")
	page, err := os.ReadFile("../../docs/postgres.md")
	require.NoError(t, err)
	grants := string(regexp.MustCompile("(?s)```sql\n(GRANT.*?)```").FindSubmatch(page)[1])
	for _, privilege := range []string{"INSERT ON stitch_chunks", "DELETE ON stitch_chunks", "UPDATE ON stitch_streams"} {
		server.Exec(t, grants+"REVOKE "+privilege+" FROM relay")
		refused(url, Options{}, "lacks a privilege")
	}
	server.Exec(t, grants)
	refused(url+"?default_transaction_read_only=on", Options{}, "read-only")
	warnings, err := newStore(t, url, Options{}).Check(t.Context())
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], "autovacuum")
	for settings, logged := range map[string]bool{"log_min_duration_statement = 100": true, "log_parameter_max_length = 0": false} {
		server.Exec(t, "ALTER ROLE relay RESET ALL; ALTER ROLE relay SET log_min_duration_statement = 100; ALTER ROLE relay SET "+settings)
		warnings, err = newStore(t, url, Options{}).Check(t.Context())
		require.NoError(t, err)
		assert.Equal(t, logged, strings.Contains(strings.Join(warnings, ""), "log_parameter_max_length"))
	}

	server.Exec(t, "UPDATE stitch_schema SET version = 2")
	refused(url, Options{}, "have version 2, and this release knows version 1")
}
