package server

import (
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
)

// Prefixes are paths that each stand for all below them too: /chat covers /chat/7, but not /chats.
type Prefixes []string

// Set takes a flag's value: paths with commas between them.
func (p *Prefixes) Set(text string) error {
	for prefix := range strings.SplitSeq(text, ",") {
		prefix = strings.TrimSpace(prefix)
		if !strings.HasPrefix(prefix, "/") || strings.ContainsAny(prefix, "?#*") {
			return errors.New("want paths such as /api/chat, with no query and no *")
		}
		*p = append(*p, asDirectory(prefix))
	}
	return nil
}

func (p Prefixes) cover(r *http.Request) bool {
	asked := asDirectory(r.URL.Path)
	return slices.ContainsFunc(p, func(prefix string) bool { return strings.HasPrefix(asked, prefix) })
}

func asDirectory(name string) string { return strings.TrimSuffix(path.Clean(name), "/") + "/" }

// choose sends the requests that p covers to inside, and the others to outside.
func (p Prefixes) choose(inside, outside http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.cover(r) {
			inside.ServeHTTP(w, r)
		} else {
			outside.ServeHTTP(w, r)
		}
	})
}
