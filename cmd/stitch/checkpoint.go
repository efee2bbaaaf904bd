package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"unicode"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// A checkpoint is a file that holds one line: the cursor. With no file it does nothing.
type checkpoint struct {
	file          string
	rules         *transport.Rules
	cursor, saved string
}

// start makes req ask for what follows the saved cursor.
func (c *checkpoint) start(req *http.Request, policy *transport.Policy) error {
	if c.file == "" {
		return nil
	}
	if req.Method != http.MethodGet && !policy.Rules.Resend {
		return usagef("--checkpoint would send the %s again on the next run; tail the stream's GET URL, or allow it with --resend", req.Method)
	}
	text, err := os.ReadFile(c.file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return usagef("the checkpoint cannot be read: %v", err)
	}
	c.cursor = strings.Trim(string(trimText(text)), " \t")
	if strings.ContainsFunc(c.cursor, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
		return usagef("%s is not a checkpoint, which is one line of text", c.file)
	}
	// Better to learn now than after the first event has been printed.
	if err := c.write(); err != nil {
		return usagef("%v", err)
	}

	if c.cursor != "" {
		req.Header.Set("Last-Event-ID", c.cursor)
		if resume := rulesFor(policy, req).Resume; resume != nil {
			if err := resume(req, transport.State{Cursor: c.cursor}); err != nil {
				return usagef("the checkpoint cannot be used: %v", err)
			}
		}
	}
	c.rules = rulesFor(policy, req)
	return nil
}

// verify lets the protocol judge the first answer, which is a resume too.
func (c *checkpoint) verify(resp *http.Response) error {
	if c.cursor == "" || c.rules.Verify == nil {
		return nil
	}
	return c.rules.Verify(resp, transport.State{Cursor: c.cursor, Header: resp.Header})
}

func (c *checkpoint) note(b *sse.Block) {
	if c.file == "" {
		return
	}
	if cursor := cursorOf(c.rules, b); cursor != nil {
		c.cursor = string(cursor)
	}
}

func (c *checkpoint) save() error {
	if c.cursor == c.saved {
		return nil
	}
	return c.write()
}

// write replaces the file in one step, so that it is whole whenever the process dies.
func (c *checkpoint) write() error {
	draft, err := os.OpenFile(c.file+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err == nil {
		_, err = draft.WriteString(c.cursor + "\n")
		err = errors.Join(err, draft.Sync(), draft.Close())
	}
	if err == nil {
		err = os.Rename(draft.Name(), c.file)
	}
	if err != nil {
		return fmt.Errorf("the checkpoint cannot be saved: %w", err)
	}
	c.saved = c.cursor
	return nil
}
