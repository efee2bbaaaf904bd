package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/ssetest"
)

func TestFlagsFromTheEnvironment(t *testing.T) {
	upstream := start(t, ssetest.Script{Events: []ssetest.Event{{Data: "bye"}}})
	for name, value := range map[string]string{
		"STITCH_TO": " " + upstream.URL + "\r\n", "STITCH_LOG_FORMAT": "json", "STITCH_TERMINAL_DATA": "bye\r\n[DONE]",
		"STITCH_LISTEN": "a flag wins", "STITCH_ADMIN": "", "STITCH_TOO": "secret", "STITCH_PRESERVE_HOST": "true",
	} {
		t.Setenv(name, value)
	}
	for command, warnings := range map[string]int{"relay": 1, "proxy": 2} {
		server, url := listen(t, command)
		assert.Contains(t, readAll(t, send(t, "POST", url)), "data: bye\n")
		awaitLog(t, server, `"end":"complete"`)
		assert.Contains(t, server.Log(), `"warning: STITCH_TOO is ignored`)
		assert.Equal(t, warnings, strings.Count(server.Log(), "warning"), "a proxy has no --preserve-host")
		assert.NotContains(t, server.Log(), "secret")
	}
}

func TestAWrongVariableIsNamed(t *testing.T) {
	for cause, variables := range map[string]map[string]string{
		"STITCH_KEEP: want a time":                 {"STITCH_KEEP": "secret"},
		"STITCH_PRESERVE_HOST: want true or false": {"STITCH_PRESERVE_HOST": "secret"},
		"STITCH_MAX_PER_OWNER: want a number":      {"STITCH_MAX_PER_OWNER": "secret"},
		"--redis wants":                            {"STITCH_REDIS": "redis://:secret@127.0.0.1:x"},
		"both stand for --redis":                   {"STITCH_REDIS": "secret", "STITCH_REDIS_URL": "secret"},
		"needs --auth-url":                         {"STITCH_AUTH_USER_HEADER": "X-Id"},
	} {
		t.Run(cause, func(t *testing.T) {
			for name, value := range variables {
				t.Setenv(name, value)
			}
			assertRefused(t, cause, "relay", "--to", program.FreeAddr(t))
		})
	}
}
