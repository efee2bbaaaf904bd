package protocol

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// ForPath returns a protocol that gives rules to the requests whose path ends
// in suffix. Its streams share the rules' functions, which must keep no state.
// Set Rules.Recognize if other services may have such a path.
func ForPath(suffix string, rules Rules) Protocol {
	suffix = strings.TrimSuffix(suffix, "/")
	return func(r *http.Request) *Rules {
		if !strings.HasSuffix(pathOf(r), suffix) {
			return nil
		}
		return &rules
	}
}

// JSONCursor returns a Rules.Cursor that reads a string or a number from an
// event's data: the top-level member name, or one nested in it. An event
// without one leaves the cursor where it is.
func JSONCursor(name string, nested ...string) func(Event) []byte {
	path := append([]string{name}, nested...)
	return func(e Event) []byte { return asCursor(member(e.Data, path...)) }
}

// ResumeQuery returns a Rules.Resume that asks for the same URL, by GET, with
// the cursor in the query parameter name. With no cursor the URL stays as it was.
func ResumeQuery(name string) func(*http.Request, State) error {
	return func(next *http.Request, s State) error {
		if s.Cursor != "" {
			setQuery(next.URL, name, s.Cursor)
		}
		return nil
	}
}

// TerminalTypes returns a Rules.Terminal that is met by an event of one of these types.
func TerminalTypes(types ...string) func(Event) bool {
	types = slices.Clone(types)
	return func(e Event) bool {
		if len(e.Type) == 0 && e.Data != nil {
			return slices.Contains(types, "message") // the standard's default
		}
		return oneOf(e.Type, types)
	}
}

// TerminalData returns a Rules.Terminal that is met by an event whose whole
// data, white space aside, is one of these.
func TerminalData(data ...string) func(Event) bool {
	data = slices.Clone(data)
	return func(e Event) bool { return oneOf(bytes.TrimSpace(e.Data), data) }
}

// TerminalJSON returns a Rules.Terminal that is met by an event whose data has
// one of these strings, numbers or booleans in its top-level member name.
func TerminalJSON(name string, values ...string) func(Event) bool {
	values = slices.Clone(values)
	return func(e Event) bool {
		value := member(e.Data, name)
		return (oneOf(text(value), values) || oneOf(value, values)) && json.Valid(e.Data)
	}
}
