package application

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
)

// assertFailed expects the record of an answer to long that broke off.
func assertFailed(t *testing.T, saved savedAnswer) {
	t.Helper()
	assert.Equal(t, "failed", saved.Outcome)
	assert.True(t, strings.HasPrefix(saved.Text, "a stitch ") && strings.HasPrefix(long, saved.Text), saved.Text)
}

func TestTheRecordIsTrueAfterTheRelayIsKilled(t *testing.T) {
	t.Parallel()
	admin := program.FreeAddr(t)
	d := deploy(t, "--redis", "redis://"+dbtest.StartRedis(t).Addr, "--admin", admin)
	s := d.relay
	resp := s.ask(t, plain, "/chat", s.login(t, "ada"), long)
	mustRead(t, resp, 2)

	d.relayProcess.Stop(syscall.SIGKILL)
	d.relayProcess.start(t)
	assertFailed(t, s.saved(t, "ada"))
	assert.Equal(t, 1, strings.Count(d.relayProcess.Log(), "stream="+resp.Header.Get("Stitch-Run")+" end=failed"), d.relayProcess.Log())
	metrics := text(t, site(admin).do(t, "GET", "/metrics", ""))
	assert.Contains(t, metrics, "\nstitch_streams_lost_total 1\n")
	assert.Contains(t, metrics, "\nstitch_streams_total{end=\"failed\"} 1\n")
}

func TestTheRecordIsTrueAfterTheApplicationIsKilled(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	s := d.relay
	resp := s.ask(t, plain, "/chat", s.login(t, "ada"), long)
	await(t, "the answer did not begin", func() bool {
		return strings.Contains(text(t, s.do(t, "GET", "/answers", s.login(t, "ada"))), "a stitch ")
	})

	d.appProcess.Stop(syscall.SIGKILL)
	_, err := read(resp, all)
	require.Error(t, err)
	d.appProcess.start(t) // the notice finds nobody until it listens
	assertFailed(t, s.saved(t, "ada"))
}

func TestTheRecordIsTrueAfterTheModelFails(t *testing.T) {
	t.Parallel()
	s := deploy(t, "--paths", "/v1").relay
	for user, want := range map[string]savedAnswer{"crash": {"a stitch ", "failed"}, "saves": {"a stitch saves ", "complete"}} {
		data := mustRead(t, s.ask(t, plain, "/v1/chat/completions", s.login(t, user), "a stitch "+user), all)
		assert.Equal(t, want.Outcome == "failed", strings.Contains(strings.Join(data, ""), "overloaded"), "readers get the API's own error")
		assert.Equal(t, want, s.saved(t, user))
	}
}
