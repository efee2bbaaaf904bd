package main

import (
	"context"
	"net/http"

	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/transport"
)

// follow handles each event of a feed, from where the file says that it left off.
func follow(ctx context.Context, url string, handle func(data string) error) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	return feed.Follow(req, feed.Options{Checkpoint: feed.File("orders.cursor")}, func(m transport.Message) error {
		return handle(m.Data)
	})
}
