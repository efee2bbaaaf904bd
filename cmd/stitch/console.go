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
)

// shortestSecret keeps header values such as "1" from blanking ordinary words.
const shortestSecret = 6

var errOutputClosed = errors.New("the output was closed")

// The console is the only way out of the program: data to out, all else to err.
type console struct {
	in                           io.Reader
	out, err                     io.Writer
	outIsTerminal, errIsTerminal bool
	secrets                      []string

	mu     sync.Mutex
	status string // the line now shown at the foot of the terminal
}

// hide keeps a header's values out of all messages, even those that quote a server.
func (c *console) hide(h http.Header) {
	for _, values := range h {
		for _, value := range values {
			for _, secret := range []string{value, value[strings.LastIndexByte(value, ' ')+1:]} {
				if len(secret) >= shortestSecret {
					c.secrets = append(c.secrets, secret)
				}
			}
		}
	}
}

func (c *console) scrub(text string) string {
	for _, secret := range c.secrets {
		text = strings.ReplaceAll(text, secret, "…")
	}
	return text
}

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
