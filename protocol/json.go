package protocol

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math/bits"
)

// Every event passes through here, and encoding/json would cost about as much
// as the SDK's own decoding. So these functions follow JSON's structure without
// building or checking values, and return slices of the data. A verdict that ends
// a stream is rare, and is confirmed with json.Valid.

// members stores the value of each named top-level member of an object in
// values. They are left nil if data is not one whole object.
func members(data []byte, names []string, values [][]byte) {
	ok := entries(data, '{', func(key, value []byte) {
		for i, name := range names {
			if string(key) == name {
				values[i] = value
			}
		}
	})
	if !ok {
		clear(values)
	}
}

// member follows a path of names through nested objects. It returns nil if there is no such value.
func member(data []byte, path ...string) []byte {
	for i := range path {
		var value [1][]byte
		members(data, path[i:i+1], value[:])
		data = value[0]
	}
	return data
}

// mayHold spares nearly every event a reading for a rare member: its name would
// have to be there, or an escape.
func mayHold(data []byte, name string) bool {
	return bytes.Contains(data, []byte(name)) || mayHideName(data)
}

func mayHideName(data []byte) bool { return bytes.Contains(data, []byte(`\u`)) }

// onlyAs reports whether each name that ends in suffix, at any depth, has this value. It only searches,
// so it may be wrong when it says no, and cannot see a name that has an escape.
func onlyAs(data, suffix []byte, value string) bool {
	for at := bytes.Index(data, suffix); at >= 0; at = bytes.Index(data, suffix) {
		if data = data[at+len(suffix):]; len(data) < 2 || data[0] != '"' {
			continue
		}
		start := skipSpace(data, len(`":`))
		end := start + len(value)
		if data[1] != ':' || end >= len(data) || string(data[start:end]) != value || (data[end] != ',' && data[end] != '}') {
			return false
		}
		data = data[end:]
	}
	return true
}

// hasAny reports whether an object has one of these top-level members.
func hasAny(data []byte, names ...string) bool {
	found := false
	whole := entries(data, '{', func(key, _ []byte) { found = found || oneOf(key, names) })
	return whole && found
}

// hasText reports whether one of these members of an object is, or holds, a string that is not empty.
func hasText(data []byte, names ...string) (found bool) {
	entries(data, '{', func(key, value []byte) { found = found || (oneOf(key, names) && holdsText(value)) })
	return found
}

// holdsText takes one pass, however deep the value is nested.
func holdsText(value []byte) bool {
	for at := 0; at < len(value); at++ {
		if value[at] != '"' {
			continue
		}
		end, _ := skipString(value, at)
		if isName := startsWith(value[skipSpace(value, end):], ":"); !isName && end-at > len(`""`) {
			return true
		}
		at = end - 1
	}
	return false
}

// entries calls each for the members of an object, or with a nil key for the
// items of an array, and reports whether data is one whole value that starts with open.
func entries(data []byte, open byte, each func(key, value []byte)) bool {
	closer := open + 2 // in ASCII, both } and ] stand two after their openers
	at := skipSpace(data, 0)
	if at == len(data) || data[at] != open {
		return false
	}
	for at = skipSpace(data, at+1); at < len(data) && data[at] != closer; {
		var key []byte
		if open == '{' {
			end, escaped := skipString(data, at)
			colon := skipSpace(data, end)
			if data[at] != '"' || colon == len(data) || data[colon] != ':' {
				return false
			}
			key = data[at+1 : end-1]
			if escaped {
				key = text(data[at:end])
			}
			at = skipSpace(data, colon+1)
		}
		end := skipValue(data, at)
		next := skipSpace(data, end)
		if end == at || next == len(data) || (data[next] != ',' && data[next] != closer) {
			return false
		}
		each(key, data[at:end])
		at = next
		if data[at] == ',' {
			at = skipSpace(data, at+1)
		}
	}
	return at < len(data) && skipSpace(data, at+1) == len(data)
}

func isSpace(c byte) bool { return c <= ' ' && (c == ' ' || c == '\t' || c == '\n' || c == '\r') }

func skipSpace(data []byte, at int) int {
	for at < len(data) && isSpace(data[at]) {
		at++
	}
	return at
}

// skipString returns the end of the string whose quote is at data[at], or len(data).
func skipString(data []byte, at int) (end int, escaped bool) {
	const ones = 0x0101010101010101
	for at++; at < len(data); at++ {
		if len(data)-at >= 8 {
			// Step to the first quote or backslash among eight bytes: it is the
			// first that turns to zero here, and so borrows in the subtraction.
			w := binary.LittleEndian.Uint64(data[at:])
			quotes := w ^ (ones * '"')
			slashes := w ^ (ones * '\\')
			found := ((quotes-ones)&^quotes | (slashes-ones)&^slashes) & (ones * 0x80)
			at += min(bits.TrailingZeros64(found)/8, 7)
		}
		switch data[at] {
		case '"':
			return at + 1, escaped
		case '\\':
			escaped = true
			at++
		}
	}
	return len(data), escaped
}

// skipValue returns the end of the value that starts at data[at], or len(data).
func skipValue(data []byte, at int) int {
	for depth := 0; at < len(data); at++ {
		switch c := data[at]; c {
		case '"':
			end, _ := skipString(data, at)
			if depth == 0 {
				return end
			}
			at = end - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth < 0 {
				return at
			}
		default:
			if depth == 0 && (c == ',' || isSpace(c)) {
				return at
			}
		}
	}
	return len(data)
}

// text returns the content of a string value, or nil for anything else.
func text(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' || value[len(value)-1] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	var s string
	if json.Unmarshal(value, &s) != nil {
		return nil
	}
	return []byte(s)
}

// digits returns a value that is a whole number from 0 up, or nil for anything else.
func digits(value []byte) []byte {
	for _, c := range value {
		if c < '0' || c > '9' {
			return nil
		}
	}
	return value
}

// atMost returns a whole number's value, capped at limit, or 0 for anything else.
func atMost(value []byte, limit int) int {
	n := 0
	for _, digit := range digits(value) {
		n = min(n*10+int(digit-'0'), limit)
	}
	return n
}

// asCursor returns a string's content or a number's text, or nil for anything
// else. An empty string is no cursor either.
func asCursor(value []byte) []byte {
	if len(value) > 0 && (value[0] == '-' || ('0' <= value[0] && value[0] <= '9')) {
		return value
	}
	if s := text(value); len(s) > 0 {
		return s
	}
	return nil
}

func present(value []byte) bool { return value != nil && string(value) != "null" }
