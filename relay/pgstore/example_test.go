package pgstore_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/pgstore"
)

var handler http.Handler

func ExampleNew() {
	pool, err := pgxpool.New(context.Background(), "postgres://relay@127.0.0.1/app?connect_timeout=3")
	if err != nil {
		log.Print(err)
		return
	}
	defer pool.Close()

	streams := pgstore.New(pool, pgstore.Options{})
	defer streams.Close()
	http.Handle("/generate", relay.New(handler, relay.Options{Store: streams}))
}

func ExampleSQL() {
	for line := range strings.Lines(pgstore.SQL(pgstore.Options{Schema: "relay"})) {
		if strings.HasPrefix(line, "CREATE TABLE") {
			fmt.Print(line)
		}
	}
	// Output:
	// CREATE TABLE "relay".stitch_schema (
	// CREATE TABLE "relay".stitch_streams (
	// CREATE TABLE "relay".stitch_chunks (
}
