package deploy

import (
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
)

// longestOutage is the longest that streams must ride out.
const longestOutage = 10 * time.Second

// stopForLong stops a server, and returns when it is time for a start that ends the longest outage.
func stopForLong(server *dbtest.Postgres) {
	over := time.After(longestOutage - time.Second/2)
	server.Stop(syscall.SIGINT)
	<-over
}

func TestStreamsRideOutPostgres(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup // they mostly wait, and t.Parallel would run only one for each core
	for name, start := range map[string]store{
		"a crash": func(t *testing.T) ([]string, func()) {
			server := dbtest.StartPostgres(t)
			return []string{"--postgres", server.URL()}, func() {
				server.Stop(syscall.SIGQUIT)
				server.Start(t)
			}
		},
		"a restart behind PgBouncer": func(t *testing.T) ([]string, func()) {
			server := dbtest.StartPostgres(t)
			return []string{"--postgres", server.StartPgBouncer(t).URL()}, func() {
				stopForLong(server)
				server.Start(t)
			}
		},
		"a promoted standby": func(t *testing.T) ([]string, func()) {
			pair := dbtest.StartPostgresPair(t)
			return []string{"--postgres", dbtest.PostgresURL(pair.Standby().Addr, pair.Primary().Addr)}, func() {
				pool := dbtest.PostgresPool(t, pair.Primary().URL())
				require.Eventually(t, func() (due bool) {
					const query = "SELECT bool_or(running_until < now() + '17 s') FROM stitch_streams WHERE NOT finished"
					return pool.QueryRow(t.Context(), query).Scan(&due) == nil && due
				}, time.Minute, 10*time.Millisecond, "a lease is about to be renewed")
				stopForLong(pair.Primary())
				pair.Promote(t)
			}
		},
		"a primary that vanishes": func(t *testing.T) ([]string, func()) {
			server := dbtest.StartPostgres(t)
			first, second := startLink(t, server.Addr), startLink(t, server.Addr)
			second.lost.Store(true)
			return []string{"--postgres", dbtest.PostgresURL(first.addr, second.addr)}, func() {
				first.lost.Store(true)
				time.Sleep(longestOutage)
				second.lost.Store(false)
			}
		},
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				flags, outage := start(t)
				assert.Empty(t, throughOutage(t, flags, outage))
			})
		})
	}
	running.Wait()
}

func TestAStandbyThatIsBehindLeavesStreamsPartial(t *testing.T) {
	t.Parallel()
	pair := dbtest.StartPostgresPair(t)
	errs := throughTimedOutage(t, []string{"--postgres", pair.URL()}, func(awaitNewWord func()) {
		pair.Detach(t)
		awaitNewWord() // the primary has what the standby lacks
		awaitNewWord() // and each run knows that it was stored, and so will not send it again
		pair.Crash(t)
	})
	assert.Len(t, errs, outageReaders)
}
