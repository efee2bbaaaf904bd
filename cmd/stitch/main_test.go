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
	if os.Getenv("STITCH_TEST_AS_COMMAND") != "" {
		main()
	}
	os.Unsetenv(redisVariable)
	os.Unsetenv(onEndVariable)
	os.Unsetenv(postgresVariable)
	goleak.VerifyTestMain(m)
}

func process(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), "STITCH_TEST_AS_COMMAND=1")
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
		"--to URL":                {"proxy", url},
		"no user or password":     {"proxy", "--to", "http://me:secret@127.0.0.1"},
		"--listen wants":          {"proxy", "--to", url, "--listen", "localhost"},
		"--admin wants":           {"proxy", "--to", url, "--admin", "70000"},
		"json, text":              {"relay", "--to", url, "--log-format", "xml"},
		"cluster, sentinel":       {"relay", "--to", url, "--redis-mode", "ring"},
		"master_name=":            {"relay", "--to", url, "--redis", "redis://:secret@127.0.0.1:1", "--redis-mode", "sentinel"},
		"URL such as":             {"relay", "--to", url, "--redis", "redis://127.0.0.1:1?master_name=m&route_randomly=true", "--redis-mode", "sentinel"},
		"need --redis":            {"relay", "--to", url, "--redis-prefix", "a:"},
		"exact origins":           {"relay", "--to", url, "--allow-origin", "*"},
		"with no path":            {"relay", "--to", url, "--allow-origin", "https://a.example/app"},
		"--ai-sdk wants":          {"relay", "--to", url, "--ai-sdk", "api/chat"},
		"--owner-cookie wants":    {"relay", "--to", url, "--owner-cookie", "session=secret"},
		"--owner-header wants":    {"relay", "--to", url, "--owner-header", "X-Key: secret"},
		"want paths such as":      {"relay", "--to", url, "--paths", "/chat,api/*"},
		"--terminal-path needs":   {"relay", "--to", url, "--terminal-path", "/chat"},
		"--auth-url: ":            {"relay", "--to", url, "--auth-url", "ftp://secret@127.0.0.1"},
		"--auth-url takes no":     {"relay", "--to", url, "--auth-url", "http://me:secret@127.0.0.1"},
		"takes no --owner-header": {"relay", "--to", url, "--auth-url", url, "--owner-cookie", "session"},
		"needs --auth-url":        {"relay", "--to", url, "--auth-user-header", "X-Id"},
		"holds a credential":      {"relay", "--to", url, "--log-header", "x-request-id, cookie"},
		"--redis wants":           {"relay", "--to", url, "--redis", "redis://:secret@127.0.0.1:x"},
	} {
		r := stitch(args...)
		assert.Equal(t, result{code: exitUsage, err: r.err}, r, cause)
		assert.Contains(t, r.err, cause)
		assert.NotContains(t, r.err, "secret")
		assert.Equal(t, 1, strings.Count(r.err, "\n"), r.err)
	}
}
