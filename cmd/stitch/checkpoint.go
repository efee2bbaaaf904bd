package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/stitch/stitch/transport"
)

// A checkpoint is a file that holds one line: the cursor.
type checkpoint struct {
	file         string // with links resolved, since it is replaced by renaming
	stream       *http.Response
	streamCursor string // as last seen
}

// openCheckpoint reads the file, and makes req ask for what follows its cursor.
func openCheckpoint(name string, req *http.Request, policy *transport.Policy) (*checkpoint, error) {
	if req.Method != http.MethodGet && !policy.Rules.Resend {
		return nil, usagef("--checkpoint would send the %s again on the next run; tail the stream's GET URL, or allow it with --resend", req.Method)
	}
	file, err := resolveFile(name)
	if err != nil {
		return nil, usagef("the checkpoint cannot be saved: %v", err)
	}
	text, err := os.ReadFile(file) //nolint:gosec // the user names it
	if err != nil {
		return nil, usagef("the checkpoint cannot be read: %v", err)
	}
	c := &checkpoint{file: file}
	start := strings.Trim(string(trimText(text)), " \t\r\n")
	if hasControl(start) {
		return nil, usagef("%s is not a checkpoint, which is one line of text", name)
	}
	// Better to learn now than after the first event has been printed.
	if err := c.write(start); err != nil {
		return nil, usagef("%v", err)
	}

	if start != "" {
		req.Header.Set("Last-Event-ID", start)
	}
	return c, nil
}

// resolveFile returns the regular file that name leads to, and creates it if there is none.
func resolveFile(name string) (string, error) {
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if err := os.WriteFile(name, nil, 0o600); err != nil {
			return "", err
		}
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a regular file", name)
	}
	return filepath.EvalSymlinks(name)
}

// follow starts on the first answer.
func (c *checkpoint) follow(resp *http.Response) {
	c.stream = resp
	c.streamCursor = transport.Cursor(resp)
}

// save is called once all that has been read of the stream is printed.
func (c *checkpoint) save() error {
	cursor := transport.Cursor(c.stream)
	if cursor == c.streamCursor {
		return nil
	}
	c.streamCursor = cursor
	return c.write(cursor)
}

// write replaces the file in one step, so that it is whole whenever the process dies.
func (c *checkpoint) write(cursor string) error {
	draft, err := os.OpenFile(c.file+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		_, err = draft.WriteString(cursor + "\n")
		err = errors.Join(err, draft.Sync(), draft.Close())
	}
	if err == nil {
		err = os.Rename(draft.Name(), c.file)
	}
	if err != nil {
		return fmt.Errorf("the checkpoint cannot be saved: %w", err)
	}
	return nil
}
