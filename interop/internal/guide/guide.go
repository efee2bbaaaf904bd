// Package guide reads a page of docs/guides, so that a test can run its commands.
package guide

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// A Page has free ports in place of its own.
type Page struct {
	Text  string
	ports map[string]string
}

// Read keeps the addresses that it is given for some of the page's ports.
func Read(t testing.TB, name string, addrs map[string]string) *Page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(program.Root(), "docs", "guides", name)) //nolint:gosec // the path is the test's
	require.NoError(t, err)
	p := &Page{ports: map[string]string{}}
	p.Text = regexp.MustCompile(`\b(6379|[89]\d\d\d)\b`).ReplaceAllStringFunc(string(text), func(port string) string {
		if p.ports[port] == "" {
			addr, ok := addrs[port]
			if !ok {
				addr = program.FreeAddr(t)
			}
			p.ports[port] = addr[strings.LastIndex(addr, ":")+1:]
		}
		return p.ports[port]
	})
	return p
}

// Addr returns the address that stands for one of the page's ports.
func (p *Page) Addr(port string) string { return "127.0.0.1:" + p.ports[port] }

// Block returns the first code block that has text.
func (p *Page) Block(t testing.TB, text string) string {
	t.Helper()
	for _, match := range regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(p.Text, -1) {
		if strings.Contains(match[1], text) {
			return match[1]
		}
	}
	require.FailNow(t, "the guide has no block with "+text)
	return ""
}
