package engine

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

// A header is stored as JSON, which holds only UTF-8. So the values of a field that has other
// bytes are stored once more, in base64, under its name with this prefix. With its space that is
// no field's name, so net/http leaves it out of the response of a release that does not know it.
const base64Prefix = "base64 "

func encodeHeader(header http.Header) []byte {
	stored := make(map[string][]string, len(header))
	for name, values := range header {
		stored[name] = values
		if slices.ContainsFunc(values, func(value string) bool { return !utf8.ValidString(value) }) {
			for _, value := range values {
				stored[base64Prefix+name] = append(stored[base64Prefix+name], base64.StdEncoding.EncodeToString([]byte(value)))
			}
		}
	}
	encoded, _ := json.Marshal(stored) // it takes any strings
	return encoded
}

func decodeHeader(stored []byte) (header http.Header, err error) {
	if err := json.Unmarshal(stored, &header); err != nil {
		return nil, err
	}
	for key, values := range header {
		name, encoded := strings.CutPrefix(key, base64Prefix)
		if !encoded {
			continue
		}
		for i, value := range values {
			raw, err := base64.StdEncoding.DecodeString(value)
			if err != nil {
				return nil, err
			}
			values[i] = string(raw)
		}
		delete(header, key)
		header[name] = values
	}
	return header, nil
}
