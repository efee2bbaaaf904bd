package apierror_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/apierror"
)

func TestNameAndStatus(t *testing.T) {
	for data, want := range map[string]struct {
		name   string
		status int
	}{
		`{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`:     {"overloaded_error", 529},
		`{"type":"error","error":{"type":"api_error"}}`:                                   {"api_error", 500},
		`{"error":{"type":"invalid_request_error","code":"rate_limit_exceeded"}}`:         {"rate_limit_exceeded", 429},
		`{"error":{"type":"invalid_request_error","code":null}}`:                          {"invalid_request_error", 400},
		`{"error":{"code":"tool_use_failed","status_code":400}}`:                          {"tool_use_failed", 400},
		`{"error":{"code":"429"}}`:                                                        {"429", 429},
		`{"error":{"code":402}}`:                                                          {"402", 400},
		`{"error":{"code":408}}`:                                                          {"408", 504},
		`{"error":{"code":1302}}`:                                                         {"1302", 500},
		`{"error":{"code":503,"status":"UNAVAILABLE"}}`:                                   {"UNAVAILABLE", 503},
		`{"type":"error","code":"context_length_exceeded"}`:                               {"context_length_exceeded", 400},
		`{"type":"response.failed","response":{"error":{"code":"server_is_overloaded"}}}`: {"server_is_overloaded", 503},
		`{"error":{"code":"sk-1a2b3c4d","type":"bad\nline","message":"invalid"}}`:         {"error", 500},
		`{"error":"out of memory"}`:                                                       {"error", 500},
		`{"error":{"code":`:                                                               {"error", 500},
	} {
		e := apierror.Parse([]byte(data))
		assert.Equal(t, want.name, e.Name(), data)
		assert.Equal(t, want.status, e.Status(), data)
	}
}

func TestBodyHoldsTheErrorAsAnObject(t *testing.T) {
	for data, want := range map[string]string{
		`{"error":{"code":1},"request_id":"r"}`: `{"error":{"code":1},"request_id":"r"}`,
		`{"response":{"error":{"code":1}}}`:     `{"type":"error","error":{"code":1}}`,
		`{"type":"error","code":1}`:             `{"type":"error","error":{"type":"error","code":1}}`,
		`{"error":"a \"b\""}`:                   `{"type":"error","error":{"message":"a \"b\""}}`,
		`it "broke"`:                            `{"type":"error","error":{"message":"it \"broke\""}}`,
	} {
		assert.JSONEq(t, want, string(apierror.Parse([]byte(data)).Body()), data)
	}
}
