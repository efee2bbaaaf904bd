package main

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"

	"github.com/stitch/stitch/transport"
)

// follow handles each event of a feed, from where the file "cursor" says that it left off.
func follow(ctx context.Context, url string, handle func(data string) error) error {
	saved, err := os.ReadFile("cursor")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", "text/event-stream")

	client := transport.Wrap(nil, transport.Feed())
	req.Header.Set("Last-Event-ID", string(saved))
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	for m, err := range transport.Events(resp) {
		if err != nil {
			return err
		}
		if err := handle(m.Data); err != nil {
			return err
		}
		if err := save(m.Cursor); err != nil {
			return err
		}
	}
	return nil
}

// save replaces the file in one step, so that a crash leaves no half cursor.
func save(cursor string) error {
	if err := os.WriteFile("cursor.new", []byte(cursor), 0o600); err != nil {
		return err
	}
	return os.Rename("cursor.new", "cursor")
}
