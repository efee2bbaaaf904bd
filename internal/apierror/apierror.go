// Package apierror reads the error event with which an API ends a stream that it has
// begun with a 200. APIs differ in where they put the error, and little in what it holds.
package apierror

import (
	"cmp"
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// An Error is what an error event says.
type Error struct {
	data   []byte
	object json.RawMessage // the part of data that describes the error
	inBody bool            // data holds it as an ordinary error response does
	labels []string        // its code, type and status, which are names or numbers
}

// Parse takes any data. What it cannot read is an error with no name.
func Parse(data []byte) Error {
	var event struct {
		Error    json.RawMessage `json:"error"`
		Response struct {
			Error json.RawMessage `json:"error"`
		} `json:"response"`
	}
	_ = json.Unmarshal(data, &event) // a member of another type is as good as absent
	e := Error{data: data}
	switch {
	case isObject(event.Error):
		e.object, e.inBody = event.Error, true
	case isObject(event.Response.Error):
		e.object = event.Response.Error
	case event.Error == nil && isObject(data):
		e.object = data
	default:
		message := string(data)
		_ = json.Unmarshal(event.Error, &message)
		e.object, _ = json.Marshal(map[string]string{"message": message})
	}
	var members map[string]json.RawMessage
	_ = json.Unmarshal(e.object, &members) // it is an object
	for _, name := range []string{"code", "status_code", "status", "type"} {
		if label := strings.Trim(string(members[name]), `"`); label != "error" && label != "null" && isLabel(label) {
			e.labels = append(e.labels, label)
		}
	}
	return e
}

func isObject(value []byte) bool { return len(value) > 0 && value[0] == '{' && json.Valid(value) }

// isLabel takes words or a short number. A message, or anything like a key, stays out of logs.
var isLabel = regexp.MustCompile(`^([A-Za-z_.]{1,48}|-?[0-9]{1,6})$`).MatchString

// Name returns the error's own code or type, such as "overloaded_error", or else "error".
// It is short, and safe to log.
func (e Error) Name() string {
	for _, label := range e.labels {
		if _, err := strconv.Atoi(label); err != nil {
			return label
		}
	}
	return cmp.Or(append(slices.Clip(e.labels), "error")...)
}

// Body returns the body of an ordinary error response, which has the error in its member "error".
func (e Error) Body() []byte {
	if e.inBody {
		return e.data
	}
	return slices.Concat([]byte(`{"type":"error","error":`), e.object, []byte("}"))
}

// statusOverloaded is Anthropic's own.
const statusOverloaded = 529

// kinds go by parts of a name, in any letter case. The first that fits wins, since an
// error with the code rate_limit_exceeded may have the type invalid_request_error.
var kinds = []struct {
	status int
	words  []string
}{
	{statusOverloaded, []string{"overloaded_error"}},
	{http.StatusTooManyRequests, []string{"rate_limit", "ratelimit", "too_many_requests", "quota", "resource_exhausted"}},
	{http.StatusServiceUnavailable, []string{"overloaded", "unavailable", "slow_down"}},
	{http.StatusGatewayTimeout, []string{"timeout", "deadline"}},
	{http.StatusBadRequest, []string{
		"invalid", "badrequest", "bad_request", "context_length", "too_large", "unsupported", "not_found", "precondition",
		"authenticat", "permission", "billing", "policy", "content_filter",
	}},
}

// Status returns 429 or a 5xx for an error that may pass, and 400 for one that the
// request would meet again. An error that says nothing of itself is a 500.
func (e Error) Status() int {
	for _, label := range e.labels {
		switch status, _ := strconv.Atoi(label); {
		case status == http.StatusTooManyRequests, 500 <= status && status < 600:
			return status
		case status == http.StatusRequestTimeout:
			return http.StatusGatewayTimeout
		case 400 <= status && status < 500:
			return http.StatusBadRequest
		}
	}
	labels := strings.ToLower(strings.Join(e.labels, " "))
	for _, kind := range kinds {
		if slices.ContainsFunc(kind.words, func(word string) bool { return strings.Contains(labels, word) }) {
			return kind.status
		}
	}
	return http.StatusInternalServerError
}
