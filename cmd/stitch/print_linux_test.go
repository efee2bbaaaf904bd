package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/killtest"
	"github.com/stitch/stitch/ssetest"
)

func TestAKilledPipelineSkipsNothing(t *testing.T) {
	const work = `sleep 0.001; echo $n`
	for name, tc := range map[string]struct {
		pipeline string
		skips    bool
	}{
		"data": {pipeline: `--format data | while read n; do ` + work + `; done`},
		"raw":  {pipeline: `| while read field n; do [ "$field" != data: ] || { ` + work + `; }; done`},
		// cat reads on before its reader has handled anything. This shows that the test would notice.
		"through a buffer": {pipeline: `--format data | cat | while read n; do sleep 0.02; echo $n; done`, skips: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			result := killtest.Run(t, 300, 15, func(url string) *exec.Cmd { return shell(t, dir, tailWithCheckpoint+tc.pipeline, url) })
			assert.Equal(t, tc.skips, result.Skipped > 0, "%+v", result)
			assert.Positive(t, result.Resumes)
		})
	}
}

// A reader with a buffer, as most languages give, dies as it handles one event or another.
func TestAReaderThatDiesGetsItsEventAgain(t *testing.T) {
	const events = 5000
	script := ssetest.Script{Events: ssetest.Numbered(events)}
	name, url := file(t, ""), start(t, script).URL
	saved := func() int {
		text, _ := os.ReadFile(name)
		n, _ := strconv.Atoi(strings.TrimSpace(string(text)))
		return n
	}
	for _, diesAt := range []int{1, 2, 40, 41, 3000, events, events + 1} {
		from, stderr := saved(), new(buffer)
		cmd := process(t, "tail", url, "--format", "data", "--on-close", "end", "--checkpoint", name)
		cmd.Stderr = stderr
		out, _ := cmd.StdoutPipe()
		require.NoError(t, cmd.Start())
		for lines, n := bufio.NewScanner(out), from+1; lines.Scan() && n != diesAt; n++ {
			require.Equal(t, "event "+strconv.Itoa(n), lines.Text())
		}
		out.Close()
		require.NoError(t, cmd.Wait())
		assert.Empty(t, stderr.String())
		assert.Less(t, saved(), diesAt)
	}
	assert.Equal(t, events-1, saved(), "only the last event cannot be known to be handled")
}

// In a backlog, a batch's last event waits for the next batch. It must come out even if none does.
func TestABacklogComesThroughAPipeWholeBeforeASilence(t *testing.T) {
	for _, size := range []int{10, 20_000} {
		var script ssetest.Script
		want := map[string]*strings.Builder{"raw": {}, "data": {}, "json": {}}
		for id := range 1_000_000 / (size + 100) {
			data := strconv.Itoa(id) + strings.Repeat("x", size)
			raw := fmt.Sprintf("id: %d\ndata: %s\n\n", id, data)
			script.Events = append(script.Events, ssetest.Event{ID: strconv.Itoa(id), Raw: raw})
			want["raw"].WriteString(raw)
			want["data"].WriteString(data + "\n")
			fmt.Fprintf(want["json"], `{"id":"%d","event":"message","data":"%s"}`+"\n", id, data)
		}
		script.Faults = []ssetest.Fault{{Cut: ssetest.Stall, At: want["raw"].Len()}}
		for format, text := range want {
			cmd := process(t, "tail", start(t, script).URL, "--format", format, "--checkpoint", file(t, ""))
			out, _ := cmd.StdoutPipe()
			require.NoError(t, cmd.Start())
			got, err := io.ReadAll(io.LimitReader(out, int64(text.Len())))
			require.NoError(t, err)
			assert.True(t, text.String() == string(got), "%s, %d", format, size)
			require.NoError(t, cmd.Process.Kill())
			_ = cmd.Wait()
		}
	}
}

func TestACheckpointIsRefusedWithASocket(t *testing.T) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	ours, theirs := os.NewFile(uintptr(ends[0]), ""), os.NewFile(uintptr(ends[1]), "")
	defer ours.Close()
	defer theirs.Close()
	server, stderr := start(t, ssetest.Script{Events: ssetest.Numbered(1)}), new(buffer)
	args := []string{"tail", server.URL, "--on-close", "end", "--checkpoint", file(t, "")}

	assert.Equal(t, exitUsage, run(t.Context(), args, &console{out: theirs, err: stderr}))
	assert.Contains(t, stderr.String(), "--exec")
	assert.Empty(t, server.Requests())
	assert.Zero(t, run(t.Context(), append(args, "--exec", "cat"), &console{out: theirs, err: stderr}))
}

func TestPrintingToAFileRepeatsNothing(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	require.NoError(t, err)
	defer out.Close()
	args := []string{"tail", start(t, ssetest.Script{Events: ssetest.Numbered(2)}).URL, "--on-close", "end", "--format", "data", "--checkpoint", file(t, "")}
	for range 2 {
		assert.Zero(t, run(t.Context(), args, &console{out: out, err: io.Discard}))
	}
	printed, _ := os.ReadFile(out.Name())
	assert.Equal(t, "event 1\nevent 2\n", string(printed))
}
