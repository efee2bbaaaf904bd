package redisstore

import (
	"context"
	"encoding/json"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// A remoteStream is a stream as Redis has it. Each method is a trip there.
type remoteStream struct {
	server *server
	names  streamNames
}

func (s remoteStream) run(ctx context.Context, script *redis.Script, args ...any) ([]string, error) {
	return s.server.run(ctx, script, s.names.keys(), args...)
}

// runAndPublish calls a script that tells the stream's readers.
func (s remoteStream) runAndPublish(ctx context.Context, script *redis.Script, args ...any) ([]string, error) {
	return s.run(ctx, script, append([]any{s.server.publishCommand(), s.names.changed}, args...)...)
}

func (s remoteStream) describe(ctx context.Context) (store.Info, error) {
	reply, err := s.run(ctx, describeScript)
	if err != nil {
		return store.Info{}, err
	}
	progress, fields, err := parseStatus(reply)
	if err != nil {
		return store.Info{}, err
	}
	info := store.Info{Progress: progress, Owner: fields[0], Request: fields[1], Bare: fields[3] != ""}
	if header := fields[2]; header != "" {
		err = json.Unmarshal([]byte(header), &info.Header)
	}
	return info, err
}

func (s remoteStream) read(ctx context.Context, after int64) (store.Page, error) {
	reply, err := s.run(ctx, readScript, after, store.PageEvents, store.PageBytes)
	if err != nil {
		return store.Page{}, err
	}
	progress, events, err := parseStatus(reply)
	if err != nil {
		return store.Page{}, err
	}
	page := store.Page{Progress: progress}
	for _, event := range events[1:] {
		page.Events = append(page.Events, []byte(event))
	}
	if events[0] != "" && after+int64(len(page.Events)) >= page.Count {
		page.Trailer = []byte(events[0])
	}
	return page, nil
}

func (s remoteStream) noteReader(ctx context.Context) error {
	_, err := s.run(ctx, readScript, 0, 0, 0)
	return err
}
