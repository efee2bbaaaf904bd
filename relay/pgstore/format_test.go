package pgstore

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/drivertest"
	"github.com/stitch/stitch/internal/testsupport/storetest"
	"github.com/stitch/stitch/relay"
)

// The fixture has a complete stream of events, and a stopped one of bytes.
const eventsID, bytesID = "0123456789abcdef0123456789abcdef", "fedcba9876543210fedcba9876543210"

var (
	fixtureEvents = []driver.Entry{
		{End: 1, Data: []byte("event: delta\ndata: a\ndata: b\n")}, {End: 2, Data: []byte("data: \x00\xff\n")}, {End: 3, Data: []byte("data: [DONE]\n")},
	}
	fixtureBytes = []driver.Entry{{End: 9, Data: []byte("{\"a\":1}\r\n")}, {End: 89, Data: bytes.Repeat([]byte{0, 0xff}, 40)}}
)

func TestFormat1(t *testing.T) {
	t.Parallel()
	server := dbtest.StartPostgres(t)
	fixture, err := os.ReadFile("testdata/format-1.sql")
	require.NoError(t, err)
	server.Exec(t, string(fixture))
	t.Run("is written", func(t *testing.T) { testFormatIsWritten(t, server) })
	t.Run("is read", func(t *testing.T) { testFormatIsRead(t, server) })
}

func testFormatIsRead(t *testing.T, server *dbtest.Postgres) {
	streams := newStore(t, server.URL(), Options{})
	rl := relay.New(http.NotFoundHandler(), relay.Options{Store: streams, Owner: func(*http.Request) string { return "user-1" }})
	ask := func(name, value string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/run", strings.NewReader("prompt"))
		r.Header.Set(name, value)
		rl.ServeHTTP(w, r)
		return w
	}
	joined := ask("Idempotency-Key", "key-1")
	assert.Equal(t, "m", joined.Header().Get("X-Model"))
	assert.Contains(t, joined.Body.String(), "event: delta\ndata: a\ndata: b\nid: "+eventsID+".1\n\n"+
		"data: \x00\xff\nid: "+eventsID+".2\n\ndata: [DONE]\nid: "+eventsID+".3\n\n")
	assert.Contains(t, joined.Body.String(), "a trailer")
	assert.Equal(t, http.StatusNoContent, ask("Last-Event-ID", eventsID+".3").Code)

	page := storetest.Watch(t, store.Unseal(streams), bytesID).Page(t, 5)
	assert.Equal(t, store.Page{
		Progress: store.Progress{State: store.Partial, Count: 89, Stopped: true},
		Events:   [][]byte{fixtureBytes[0].Data[5:], fixtureBytes[1].Data},
	}, page)

	server.Exec(t, "UPDATE stitch_streams SET format = 99")
	assert.Equal(t, http.StatusServiceUnavailable, ask("Last-Event-ID", eventsID+".1").Code, "a later format is for a later release")
}

func testFormatIsWritten(t *testing.T, server *dbtest.Postgres) {
	server.Exec(t, "CREATE SCHEMA written")
	d := newDriver(t, server.URL(), Options{Schema: "written"})
	events := &driver.Run{Token: "EVENTS", Lease: time.Minute, Run: store.Run{ID: eventsID, Grace: true, Keep: time.Hour, MaxPerOwner: 2}}
	require.NoError(t, d.conns.QueryRow(t.Context(), "SELECT owner, request, key, name FROM stitch_streams WHERE id = $1", eventsID).
		Scan(&events.Owner, &events.Request, &events.Key, &events.Name))
	answer := &driver.Run{Token: "BYTES", Lease: time.Minute, Run: store.Run{ID: bytesID, Owner: events.Owner, Bare: true, Keep: time.Hour, MaxPerOwner: 2}}

	answers(t, d.Begin, events, answer)
	answers(t, d.Open,
		driver.Opening{Run: events, Format: driver.Events, Header: []byte(`{"Content-Type":["text/event-stream"],"X-Model":["m"]}`)},
		driver.Opening{Run: answer, Format: driver.Bytes, Header: []byte(`{"Content-Type":["application/x-ndjson"]}`)})
	answers(t, d.Append, driver.Addition{Run: events, Entries: fixtureEvents[:2]}, driver.Addition{Run: answer, Entries: fixtureBytes})
	answers(t, d.Append, driver.Addition{Run: events, After: 2, Entries: fixtureEvents[2:]})
	answers(t, d.Stop, drivertest.IDOf(answer))
	answers(t, d.Finish,
		driver.Ending{Run: events, Opened: true, Complete: true, Position: 3, Trailer: []byte("a trailer")},
		driver.Ending{Run: answer, Opened: true, Position: 89})
	answers(t, d.Release, driver.Release{Run: events, Opened: true})

	assert.Equal(t, 1, count(t, d, "written.stitch_streams WHERE complete AND resumes = 4 << 24"), "the length came later than the fixture")
	for _, query := range []string{
		"SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable) FROM information_schema.columns WHERE table_schema = 'SCHEMA'",
		"SELECT replace(indexdef, 'SCHEMA', '') FROM pg_indexes WHERE schemaname = 'SCHEMA'",
		"SELECT version::text FROM SCHEMA.stitch_schema",
		"SELECT (to_jsonb(s) - '{opened_at,read_at,kept_until,sweep_at,resumes}'::text[])::text FROM SCHEMA.stitch_streams s",
		"SELECT c::text FROM SCHEMA.stitch_chunks c",
	} {
		in := func(schema string) []string {
			rows, _ := d.conns.Query(t.Context(), strings.ReplaceAll(query, "SCHEMA", schema)+" ORDER BY 1")
			texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
			require.NoError(t, err)
			require.NotEmpty(t, texts)
			return texts
		}
		assert.Equal(t, in("public"), in("written"))
	}
}

func TestADamagedChunkIsAnError(t *testing.T) {
	chunk := encodeChunk(fixtureBytes[1:])
	for length := 1; length < len(chunk); length++ {
		_, _, err := decodePage([][]byte{chunk[:length]}, 0, store.PageBytes)
		assert.ErrorIs(t, err, errDamaged)
	}
}
