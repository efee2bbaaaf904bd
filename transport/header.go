package transport

import (
	"cmp"
	"maps"
	"net/http"
	"strings"
)

// headerValues is Header.Values for a map that the caller may have filled by
// hand, with keys in any letter case.
func headerValues(h http.Header, name string) []string {
	var values []string
	for key, v := range h {
		if strings.EqualFold(key, name) {
			values = append(values, v...)
		}
	}
	return values
}

func deleteHeader(h http.Header, name string) {
	maps.DeleteFunc(h, func(key string, _ []string) bool { return strings.EqualFold(key, name) })
}

func lastEventID(h http.Header) string {
	return strings.Trim(cmp.Or(headerValues(h, cursorHeader)...), " \t")
}

// fitsHeader reports whether a server would receive value unchanged. HTTP has no
// room for control characters, and strips white space at either end.
func fitsHeader(value string) bool {
	return strings.Trim(value, " \t") == value &&
		!strings.ContainsFunc(value, func(r rune) bool { return (r < ' ' && r != '\t') || r == 0x7F })
}
