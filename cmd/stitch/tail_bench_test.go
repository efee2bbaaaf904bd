package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/backlog"
	"github.com/stitch/stitch/internal/testsupport/program"
)

// BenchmarkTail gives tail's CPU time beside that of curl -N, which writes to the same kind of output. The target is 2.5 x-curl.
func BenchmarkTail(b *testing.B) {
	const events = 1_000_000
	url, curl := backlog.Serve(b, events), program.Find(b, "curl", "apt-get install curl")
	cpu := func(b *testing.B, cmd *exec.Cmd, output string) time.Duration {
		switch output {
		case "pipe":
			cmd.Stdout = io.Discard
		case "file":
			out, err := os.Create(filepath.Join(b.TempDir(), "out"))
			require.NoError(b, err)
			defer os.Remove(out.Name())
			defer out.Close()
			cmd.Stdout = out
		}
		require.NoError(b, cmd.Run())
		return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	for _, output := range []string{"pipe", "file", "null"} {
		for _, format := range []string{"raw", "data", "json"} {
			for _, checkpoint := range []bool{false, true} {
				b.Run(fmt.Sprintf("%s/%s/checkpoint=%t", output, format, checkpoint), func(b *testing.B) {
					var ours, theirs time.Duration
					for b.Loop() {
						args := []string{"tail", "-s", url, "--format", format, "--on-close", "end"}
						if checkpoint {
							args = append(args, "--checkpoint", filepath.Join(b.TempDir(), "cursor"))
						}
						ours += cpu(b, process(b, args...), output)
						theirs += cpu(b, exec.Command(curl, "-sN", url), output)
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(float64(ours)/float64(b.N*events), "cpu-ns/event")
					b.ReportMetric(float64(ours)/float64(theirs), "x-curl")
				})
			}
		}
	}
}
