package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/stitch/stitch/transport"
)

var client = transport.Wrap(nil, transport.Policy{
	Rules: transport.Rules{
		Close:        transport.CloseReconnect, // a close is not the end of a feed
		RetryConnect: true,                     // wait for a server that is down at the start
	},
	MaxAttempts: math.MaxInt,     // never give up
	IdleTimeout: 2 * time.Minute, // about three of the server's heartbeats
})

// follow calls apply for each event after lastID, until the server says that the feed is over.
func follow(ctx context.Context, url, lastID string, apply func(id, data string) error) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", "text/event-stream")
	if lastID != "" {
		req.Header.Set("Last-Event-ID", lastID)
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNoContent {
		return fmt.Errorf("the feed answered %s", resp.Status)
	}

	var data []string
	for lines := bufio.NewReader(resp.Body); ; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		line = strings.TrimRight(line, "\r\n")
		switch field, value, _ := strings.Cut(line, ":"); {
		case field == "id":
			lastID = strings.TrimPrefix(value, " ")
		case field == "data":
			data = append(data, strings.TrimPrefix(value, " "))
		case line == "" && data != nil:
			if err := apply(lastID, strings.Join(data, "\n")); err != nil {
				return err
			}
			data = nil
		}
	}
}
