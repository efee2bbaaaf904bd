//go:build unix

// Package killtest kills a feed's reader at seeded moments, with cuts between, to see what it skips.
package killtest

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
)

// A Result says how a reader fared.
type Result struct {
	Skipped, Repeated int // events
	Kills             int
	Resumes           int // lives that began past the first event
}

// Run serves a feed whose data are the numbers from 1 to events, and breaks its connections.
// reader returns a command that prints each number on a line once it has handled it. That
// command is killed about kills times, with its process group, and then runs to the feed's end.
func Run(t *testing.T, events, kills int, reader func(url string) *exec.Cmd) Result {
	t.Helper()
	script := ssetest.Script{Events: make([]ssetest.Event, events)}
	for i := range script.Events {
		script.Events[i] = ssetest.Event{ID: strconv.Itoa(i + 1), Data: strconv.Itoa(i + 1)}
	}
	cuts := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // it is seeded on purpose
	stretch := events / kills
	script.Plan = func(int, *http.Request) ssetest.Fault {
		const eventSize = 20
		return ssetest.Fault{Cut: []ssetest.Cut{ssetest.Destroy, ssetest.End}[cuts.IntN(2)], At: eventSize * (1 + cuts.IntN(stretch))}
	}
	server := ssetest.NewServer(script)
	defer server.Close()

	var result Result
	handled, furthest := make([]int, events+1), 0
	moments := rand.New(rand.NewPCG(3, 4)) //nolint:gosec // as above
	for life := 0; ; life++ {
		killAt := furthest + 1 + moments.IntN(stretch)
		if life >= kills {
			killAt = events + 1
		}
		lag := time.Duration(moments.IntN(3000)) * time.Microsecond
		numbers, killed := live(t, reader(server.URL), killAt, lag)
		for _, n := range numbers {
			handled[n]++
			furthest = max(furthest, n)
		}
		if len(numbers) > 0 && numbers[0] > 1 {
			result.Resumes++
		}
		if !killed {
			break
		}
		result.Kills++
	}
	for _, times := range handled[1:] {
		if times == 0 {
			result.Skipped++
		} else {
			result.Repeated += times - 1
		}
	}
	t.Logf("%+v, in %d requests", result, len(server.Requests()))
	return result
}

// live runs cmd until it ends, or until lag after it has printed killAt. It returns all that it printed.
func live(t *testing.T, cmd *exec.Cmd, killAt int, lag time.Duration) (numbers []int, killed bool) {
	out, in, err := os.Pipe()
	require.NoError(t, err)
	defer out.Close() //nolint:errcheck // it has been read to its end
	var stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = in, &stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, cmd.Start())
	require.NoError(t, in.Close())

	for lines := bufio.NewScanner(out); lines.Scan(); {
		var n int
		_, err := fmt.Sscan(lines.Text(), &n)
		require.NoError(t, err, "it printed %q", lines.Text())
		numbers = append(numbers, n)
		if n >= killAt && !killed {
			killed = true
			time.Sleep(lag)
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // the group is its own, and it may have ended
		}
	}
	if err := cmd.Wait(); !killed {
		require.NoError(t, err, stderr.String())
	}
	return numbers, killed
}
