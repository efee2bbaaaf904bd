package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"unicode"

	"github.com/stitch/stitch/internal/sse"
)

var errOutputClosed = errors.New("the output was closed")

// The console is the only way out of the program: data to out, all else to err.
type console struct {
	in                           io.Reader
	out, err                     io.Writer
	outIsTerminal, errIsTerminal bool
	secrets                      http.Header // its values stay out of all messages, even those that quote a server

	mu     sync.Mutex
	status string // the line now shown at the foot of the terminal
}

func (c *console) scrub(text string) string { return sse.Scrub(text, c.secrets) }

// write sends data out: as it is, unless that is a terminal.
func (c *console) write(data []byte) (err error) {
	if c.outIsTerminal {
		c.aboveStatus(func() { _, err = io.WriteString(c.out, harmless(string(data))) })
	} else {
		_, err = c.out.Write(data)
	}
	if errors.Is(err, syscall.EPIPE) {
		return errOutputClosed
	}
	return err
}

// say prints a message, on one line.
func (c *console) say(message string) {
	line := harmless(strings.Join(strings.Fields(c.scrub(message)), " "))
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
