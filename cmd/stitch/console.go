package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"unicode"

	"github.com/stitch/stitch/internal/failure"
)

var errOutputClosed = errors.New("the output was closed")

// The console is the only way out of the program: data to out, all else to err.
type console struct {
	in                           io.Reader
	out, err                     io.Writer
	outIsTerminal, errIsTerminal bool
	asJSON                       bool        // messages are lines of JSON
	secrets                      http.Header // its values stay out of all messages, even those that quote a server

	mu     sync.Mutex
	status string // the line now shown at the foot of the terminal
}

// write sends data out: as it is, unless that is a terminal.
func (c *console) write(data []byte) (err error) {
	if c.outIsTerminal {
		c.aboveStatus(func() { _, err = io.WriteString(c.out, harmless(string(data))) })
	} else {
		_, err = c.out.Write(data)
	}
	return outputError(err)
}

func outputError(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return errOutputClosed
	}
	return err
}

func (c *console) say(message string)  { c.tell(slog.LevelInfo, message) }
func (c *console) warn(message string) { c.tell(slog.LevelWarn, "warning: "+message) }
func (c *console) fail(err error)      { c.tell(slog.LevelError, err.Error()) }

// tell prints a message on one line. Only JSON shows its level.
func (c *console) tell(level slog.Level, message string) {
	line := harmless(strings.Join(strings.Fields(failure.Scrub(message, c.secrets)), " "))
	if c.asJSON {
		newLogger(c, slog.LevelInfo, nil).Log(context.Background(), level, line)
		return
	}
	c.aboveStatus(func() { _, _ = fmt.Fprintln(c.err, "stitch:", line) }) // there is nowhere to report a failure
}

// Write makes a message of each entry of a log.
func (c *console) Write(entry []byte) (int, error) {
	c.say(string(entry))
	return len(entry), nil
}

const eraseLine = "\r\x1b[K"

func (c *console) setStatus(status string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if status != c.status {
		c.status = status
		_, _ = io.WriteString(c.err, eraseLine+status)
	}
}

func (c *console) aboveStatus(output func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status != "" {
		_, _ = io.WriteString(c.err, eraseLine)
		defer func() { _, _ = io.WriteString(c.err, c.status) }()
	}
	output()
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// harmless spells out what a terminal would take for a command, in escapes that JSON has too.
func harmless(text string) string {
	var out strings.Builder
	for _, r := range lineEnds.Replace(text) {
		if r == '\n' || r == '\t' || !unicode.IsControl(r) {
			out.WriteRune(r) // a byte that is not UTF-8 has become U+FFFD
		} else {
			fmt.Fprintf(&out, `\u%04x`, r)
		}
	}
	return out.String()
}
