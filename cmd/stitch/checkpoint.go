package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/stitch/stitch/internal/consume"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// A checkpoint is a file that holds one line: the cursor.
type checkpoint struct {
	file    string // with links resolved, since it is replaced by renaming
	finder  *consume.Cursor
	reached string
	saved   string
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
	c := &checkpoint{file: file, reached: strings.Trim(string(trimText(text)), " \t\r\n")}
	if hasControl(c.reached) {
		return nil, usagef("%s is not a checkpoint, which is one line of text", name)
	}
	// Better to learn now than after the first event has been printed.
	if err := c.write(); err != nil {
		return nil, usagef("%v", err)
	}

	if c.reached == "" {
		return c, nil
	}
	req.Header.Set("Last-Event-ID", c.reached)
	if resume := policy.RulesFor(req).Resume; resume != nil {
		if err := resume(req, transport.State{Cursor: c.reached}); err != nil {
			return nil, usagef("the checkpoint cannot be used: %v", err)
		}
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

// follow starts on the first answer. After a saved cursor that is a resume too, so the protocol judges it.
func (c *checkpoint) follow(resp *http.Response, policy *transport.Policy) error {
	c.finder = consume.NewCursor(policy, resp.Request, resp.Header)
	verify := c.finder.Rules().Verify
	if c.reached == "" || verify == nil {
		return nil
	}
	return verify(resp, transport.State{Cursor: c.reached, Header: resp.Header})
}

func (c *checkpoint) note(b *sse.Block) {
	if cursor := c.finder.Take(b); cursor != nil {
		c.reached = string(cursor)
	}
}

func (c *checkpoint) save() error {
	if c.reached == c.saved {
		return nil
	}
	return c.write()
}

// write replaces the file in one step, so that it is whole whenever the process dies.
func (c *checkpoint) write() error {
	draft, err := os.OpenFile(c.file+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		_, err = draft.WriteString(c.reached + "\n")
		err = errors.Join(err, draft.Sync(), draft.Close())
	}
	if err == nil {
		err = os.Rename(draft.Name(), c.file)
	}
	if err != nil {
		return fmt.Errorf("the checkpoint cannot be saved: %w", err)
	}
	c.saved = c.reached
	return nil
}
