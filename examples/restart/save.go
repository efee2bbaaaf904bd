package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
)

// followSaved follows a feed from the id in the file "cursor", and keeps that up to date.
func followSaved(ctx context.Context, url string, handle func(data string) error) error {
	saved, err := os.ReadFile("cursor")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return follow(ctx, url, string(saved), func(id, data string) error {
		if err := handle(data); err != nil {
			return err
		}
		if err := os.WriteFile("cursor.new", []byte(id), 0o600); err != nil {
			return err
		}
		return os.Rename("cursor.new", "cursor") // in one step, so a crash leaves no half id
	})
}
