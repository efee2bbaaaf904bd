package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/ssetest"
)

func TestRelayRunsOnThePrintedSQL(t *testing.T) {
	postgres := dbtest.StartPostgres(t)
	postgres.Exec(t, "CREATE ROLE app LOGIN PASSWORD 'p@ss/secret'; CREATE SCHEMA relay; GRANT USAGE ON SCHEMA relay TO app")
	t.Setenv(postgresVariable, " postgres://app:p%40ss%2Fsecret@"+postgres.Addr+"/postgres\n")
	args := []string{"relay", "--to", start(t, ssetest.Script{Events: ssetest.Numbered(1)}).URL, "--postgres-schema", "relay"}

	refused := stitch(args...)
	assert.Equal(t, exitFailed, refused.code)
	assert.Contains(t, refused.err, "stitch postgres-sql")
	assert.NotContains(t, refused.err, "secret")

	printed := stitch("postgres-sql", "--postgres-schema", "relay")
	require.Equal(t, exitComplete, printed.code)
	postgres.Exec(t, printed.out+"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA relay TO app")
	_, producer := listen(t, args...)
	_, other := listen(t, args...)
	resp := send(t, "POST", producer)
	assert.Contains(t, readAll(t, resp), "data: event 1\n")
	assert.Contains(t, readAll(t, send(t, "GET", other+resp.Header.Get("Content-Location"))), "data: event 1\n")
}

func TestPostgresFlagsAreRefusedWithNoPassword(t *testing.T) {
	nobody := program.FreeAddr(t)
	for _, tc := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"--postgres", "postgres://app:secret@" + nobody + "/app"}, exitFailed, "connection refused"},
		{[]string{"--postgres", "postgres://app:secret@127.0.0.1:x/app"}, exitUsage, "--postgres wants"},
		{[]string{"--postgres", "postgres://127.0.0.1:1/secret@" + nobody + "/app"}, exitUsage, "percent-encoded"},
		{[]string{"--postgres", "postgres://app:my@secret@" + nobody + "/app"}, exitUsage, "percent-encoded"},
		{[]string{"--postgres", "redis://:secret@" + nobody}, exitUsage, "--postgres wants"},
		{[]string{"--postgres", "postgres://" + nobody, "--redis", "redis://" + nobody}, exitUsage, "one database"},
		{[]string{"--postgres-schema", "relay"}, exitUsage, "needs --postgres"},
	} {
		r := stitch(append([]string{"relay", "--to", "127.0.0.1:1"}, tc.args...)...)
		assert.Equal(t, tc.code, r.code, tc.args)
		assert.Contains(t, r.err, tc.says)
		assert.NotContains(t, r.err, "secret")
	}
}
