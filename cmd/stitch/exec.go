package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/transport"
)

// What --exec tells its command of an event, beside the data.
const (
	idVariable   = "STITCH_EVENT_ID"
	typeVariable = "STITCH_EVENT_TYPE"
)

// execEach runs a shell command for each event of a feed.
func execEach(req *http.Request, o feed.Options, command string, format format, c *console) error {
	ctx := req.Context()
	if format == nil {
		format = formatData
	}
	file := o.Checkpoint
	if file != nil {
		o.Checkpoint = &savedOnce{Checkpoint: file}
	}
	return feed.Follow(req, o, func(m transport.Message) error {
		input := format(nil, []transport.RawMessage{{Type: []byte(m.Type), Data: []byte(m.Data), Cursor: []byte(m.Cursor)}})
		err := runCommand(ctx, command, input, &m, c)
		switch {
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return fmt.Errorf("the command failed for the event with id %q: %w", m.Cursor, err)
		case file == nil:
			return nil
		}
		// A command costs about as much as a save, so a backlog has no reason to share them.
		if err := o.Checkpoint.Save(ctx, m.Cursor); err != nil {
			return fmt.Errorf("the checkpoint cannot be saved: %w", err)
		}
		return nil
	})
}

// savedOnce skips a cursor that it has just saved.
type savedOnce struct {
	feed.Checkpoint
	saved *string
}

func (s *savedOnce) Save(ctx context.Context, cursor string) error {
	if s.saved != nil && *s.saved == cursor {
		return nil
	}
	err := s.Checkpoint.Save(ctx, cursor)
	if err == nil {
		s.saved = &cursor
	}
	return err
}

func runCommand(ctx context.Context, command string, input []byte, m *transport.Message, c *console) error {
	// From a pipe, the command would get half an event if this process were killed.
	stdin, err := os.CreateTemp("", "stitch-event-")
	if err != nil {
		return err
	}
	if os.Remove(stdin.Name()) != nil { // Windows removes no open file
		defer os.Remove(stdin.Name()) //nolint:errcheck // nothing is lost
	}
	defer stdin.Close() //nolint:errcheck // it has been read
	if _, err := stdin.Write(input); err != nil {
		return err
	}
	if _, err := stdin.Seek(0, io.SeekStart); err != nil {
		return err
	}

	shell := []string{"/bin/sh", "-c"}
	if runtime.GOOS == "windows" {
		shell = []string{"powershell", "-NoProfile", "-Command"} // cmd would parse what a variable holds
	}
	cmd := exec.CommandContext(ctx, shell[0], append(shell[1:], command)...) //nolint:gosec // the user's own, with no event in it
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, c.out, c.err
	withoutNUL := strings.NewReplacer("\x00", "\uFFFD") // no variable can hold one
	cmd.Env = append(os.Environ(), idVariable+"="+withoutNUL.Replace(m.Cursor), typeVariable+"="+withoutNUL.Replace(m.Type))
	return cmd.Run()
}
