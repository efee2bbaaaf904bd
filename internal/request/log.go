package request

import (
	"log/slog"
	"net/http"
	"strings"
)

// longestLogged bounds what a client can put into a log line with one value.
const longestLogged = 256

// LogAttrs describes a server's request by its path and the named headers that it
// has. The query is left out, since it may hold a credential or a stream's id.
func LogAttrs(r *http.Request, headers []string) []slog.Attr {
	attrs := []slog.Attr{slog.String("path", LogPath(r))}
	var found []slog.Attr
	for _, name := range headers {
		if values := r.Header.Values(name); values != nil {
			found = append(found, slog.String(strings.ToLower(name), clip(strings.Join(values, ", "))))
		}
	}
	return append(attrs, slog.GroupAttrs("headers", found...))
}

// LogPath returns a request's path as it was sent, and so with no control characters.
func LogPath(r *http.Request) string { return clip(r.URL.EscapedPath()) }

func clip(text string) string {
	if len(text) > longestLogged {
		return text[:longestLogged] + "…"
	}
	return text
}
