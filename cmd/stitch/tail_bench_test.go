package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/backlog"
	"github.com/stitch/stitch/internal/testsupport/program"
)

// BenchmarkTail gives tail's CPU time beside that of curl -N, which writes to the same kind of output. The target is 2.5 x-curl.
func BenchmarkTail(b *testing.B) {
	const events = 1_000_000
	url := backlog.Serve(b, events)
	for _, output := range []string{"pipe", "file", "null"} {
		for _, format := range []string{"raw", "data", "json"} {
			for _, checkpoint := range []bool{false, true} {
				b.Run(fmt.Sprintf("%s/%s/checkpoint=%t", output, format, checkpoint), func(b *testing.B) {
					compareWithCurl(b, url, events, output, format, checkpoint)
				})
			}
		}
	}
}

// BenchmarkJSONOfOtherData is the costliest cases of BenchmarkTail, on as many bytes of random words.
func BenchmarkJSONOfOtherData(b *testing.B) {
	const dense = `"id":7, "ok":true, "state":"shipped", "to":{"a":"b"}, "tags":["x","y"],`
	for _, data := range []struct {
		name, words string
		size        int
	}{
		{"quotes", dense, 100},
		{"plain", "the quick brown fox jumps over a lazy dog", 100},
		{"european", "über den Fluß läuft „ein“ Fuchs – l’été est déjà là", 100},
		{"asian", "東京は 日本の 首都です。 こんにちは 안녕하세요 😀", 100},
		{"large", dense, 20_000},
		{"huge", dense, 1_000_000},
	} {
		b.Run(data.name, func(b *testing.B) {
			events, words, random := 120_000_000/(data.size+20), strings.SplitAfter(data.words, " "), rand.New(rand.NewPCG(1, 2))
			url := backlog.ServeData(b, events, func(int) string {
				var text strings.Builder
				for text.Len() < data.size {
					text.WriteString(words[random.IntN(len(words))])
				}
				return text.String()
			})
			for _, output := range []string{"pipe", "null"} {
				b.Run(output, func(b *testing.B) { compareWithCurl(b, url, events, output, "json", true) })
			}
		})
	}
}

func compareWithCurl(b *testing.B, url string, events int, output, format string, checkpoint bool) {
	curl := program.Find(b, "curl", "apt-get install curl")
	var ours, theirs time.Duration
	for b.Loop() {
		args := []string{"tail", "-s", url, "--format", format, "--on-close", "end"}
		if checkpoint {
			args = append(args, "--checkpoint", filepath.Join(b.TempDir(), "cursor"))
		}
		ours += cpuTime(b, process(b, args...), output)
		theirs += cpuTime(b, exec.Command(curl, "-sN", url), output)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(ours)/float64(b.N*events), "cpu-ns/event")
	b.ReportMetric(float64(ours)/float64(theirs), "x-curl")
}

func cpuTime(b *testing.B, cmd *exec.Cmd, output string) time.Duration {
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
