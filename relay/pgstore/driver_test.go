package pgstore

import (
	"testing"

	"github.com/stitch/stitch/internal/program"
	"github.com/stitch/stitch/internal/store/drivertest"
)

func newDriver(t *testing.T, url string, o Options) postgres {
	return postgres{newDatabase(program.PostgresPool(t, url), o)}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	// The driver must not count on the usual isolation.
	server := program.StartPostgres(t, "default_transaction_isolation=serializable")
	t.Run("direct", func(t *testing.T) {
		t.Parallel()
		drivertest.Run(t, newDriver(t, server.URL(), Options{}))
	})
	t.Run("behind PgBouncer, in a schema", func(t *testing.T) {
		t.Parallel()
		server.Exec(t, `CREATE SCHEMA "Odd ""name"`)
		drivertest.RunDeaf(t, newDriver(t, server.StartPgBouncer(t).URL(), Options{Schema: `Odd "name`}))
	})
}
