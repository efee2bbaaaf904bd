package feeds

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/ssetest"
)

func TestTheExampleHandlesEachEventOnceThroughKills(t *testing.T) {
	t.Parallel()
	const events, kills = 1200, 15
	binary := filepath.Join(t.TempDir(), "exactlyonce")
	out, err := exec.Command("go", "build", "-C", program.Root(), "-o", binary, "./examples/exactlyonce").CombinedOutput()
	require.NoError(t, err, string(out))
	postgres := dbtest.StartPostgres(t, "fsync=off")
	db := dbtest.PostgresPool(t, postgres.URL())

	cuts, moments := rand.New(rand.NewPCG(1, 2)), rand.New(rand.NewPCG(3, 4))
	server := ssetest.NewServer(ssetest.Script{
		Greeting: "retry: 1\n\n", Events: ssetest.Numbered(events), Replay: ssetest.Inclusive,
		Plan: func(_ int, r *http.Request) ssetest.Fault {
			if r.Header.Get("Last-Event-ID") == fmt.Sprint(events) {
				return ssetest.Fault{Status: http.StatusNoContent}
			}
			return ssetest.Fault{Cut: ssetest.Destroy, At: 100 + cuts.IntN(2000)}
		},
	})
	defer server.Close()
	example := func() *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), binary, server.URL)
		cmd.Env, cmd.Stderr = append(os.Environ(), "DATABASE_URL="+postgres.URL()), t.Output()
		return cmd
	}
	stored := func() (n int) {
		db.QueryRow(t.Context(), "SELECT count(*) FROM orders").Scan(&n) // at first there is no table
		return n
	}

	killedEarly := 0
	for range kills {
		cmd, goal := example(), min(stored()+1+moments.IntN(60), events)
		require.NoError(t, cmd.Start())
		require.Eventually(t, func() bool { return stored() >= goal }, time.Minute, time.Millisecond)
		cmd.Process.Kill()
		if cmd.Wait() != nil {
			killedEarly++
		}
	}
	require.NoError(t, example().Run())
	assert.Positive(t, killedEarly)

	rows, _ := db.Query(t.Context(), "SELECT data FROM orders ORDER BY n")
	got, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	require.Len(t, got, events)
	for i, data := range got {
		require.Equal(t, fmt.Sprint("event ", i+1), data)
	}
}
