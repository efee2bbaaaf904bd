package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stitch/stitch/ssetest"
)

// TestMain lets the test binary stand in for the command, where a test needs a real process.
func TestMain(m *testing.M) {
	if os.Getenv("TEST_AS_STITCH") != "" {
		main()
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "STITCH_") {
			os.Unsetenv(name)
		}
	}
	goleak.VerifyTestMain(m)
}

func process(t testing.TB, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), "TEST_AS_STITCH=1")
	return cmd
}

type buffer struct {
	mu sync.Mutex
	bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.Write(p)
}

func (b *buffer) WriteString(s string) (int, error) { return b.Write([]byte(s)) }

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.Buffer.String()
}

type result struct {
	code     int
	out, err string
}

func stitch(args ...string) result { return stitchOn(context.Background(), &console{}, args...) }

func stitchOn(ctx context.Context, c *console, args ...string) result {
	var out, err buffer
	c.out, c.err = &out, &err
	code := run(ctx, args, c)
	return result{code, out.String(), err.String()}
}

func start(t *testing.T, script ssetest.Script) *ssetest.Server {
	server := ssetest.NewServer(script)
	t.Cleanup(server.Close)
	return server
}

func file(t *testing.T, content string) string {
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func TestHelp(t *testing.T) {
	for _, args := range [][]string{{"--help"}, {"tail", "-h"}, {"check", "--help"}, {"help", "proxy"}, {"relay", "--help"}} {
		r := stitch(args...)
		assert.Equal(t, result{out: r.out}, r)
		assert.Contains(t, r.out, "Example")
	}
}

func TestVersion(t *testing.T) {
	r := stitch("version")
	assert.Regexp(t, `^stitch \S+ go1\S+ \w+/\w+\n$`, r.out)
	assert.Equal(t, result{out: r.out}, stitch("--version"))
}

func TestWrongUsageGetsOneLine(t *testing.T) {
	url := start(t, ssetest.Script{}).URL
	missing := filepath.Join(t.TempDir(), "no", "such")
	for cause, args := range map[string][]string{
		"a command is missing":    {},
		"must be a command":       {url},
		"expected one URL, got 0": {"tail"},
		"needs quotes":            {"tail", url, "-H", "Authorization:", "Bearer", "secret"},
		"must start with http":    {"tail", "ftp://me:secret@127.0.0.1/"},
		"malformed":               {"check", "http://127.0.0.1:port/?key=secret"},
		"no host":                 {"tail", "http:///x"},
		"header 2 is not":         {"tail", url, "-H", "A: b", "-H", "Bearer secret"},
		"control character":       {"tail", url, "-H", "A: secret\nB: c"},
		"line 2 of":               {"tail", url, "-H", "@" + file(t, "A: b\nsecret\n")},
		"no such file":            {"tail", url, "-d", "@" + missing},
		"not one word":            {"tail", url, "-X", "GET /"},
		"unknown flag: --nope":    {"tail", url, "--nope=secret"},
		"unknown shorthand":       {"tail", url, "-zA: secret"},
		"needs an argument":       {"tail", url, "-H"},
		"want a time":             {"tail", url, "--delay", "-3s"},
		"want a size":             {"tail", url, "--max-event-size", "lots"},
		"want a number":           {"tail", url, "--max-attempts", "-1"},
		"data, json, raw":         {"tail", url, "--format", "xml"},
		"cannot be saved":         {"tail", url, "--checkpoint", missing},
		"is not a checkpoint":     {"tail", url, "--checkpoint", file(t, "my\nnotes\n")},
		"not a regular file":      {"tail", url, "--checkpoint", t.TempDir()},
		"send the POST again":     {"tail", url, "-d", "x", "--checkpoint", missing},
	} {
		r := stitch(args...)
		assert.Equal(t, result{code: exitUsage, err: r.err}, r, cause)
		assert.Contains(t, r.err, cause)
		assert.NotContains(t, r.err, "secret")
		assert.Equal(t, 1, strings.Count(r.err, "\n"), r.err)
	}
}
