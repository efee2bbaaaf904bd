package main

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAUserWithJSONInACookieKeepsItsStream(t *testing.T) {
	upstream, _ := thinking(t)
	_, url := listen(t, "relay", "--to", upstream.URL, "--owner-cookie", "session")
	as := func(user, method, query string) *http.Response {
		return send(t, method, url+query, "Authorization", "shared", "Idempotency-Key", "k", "Cookie", `session={"user":"`+user+`"}`)
	}
	location := as("alice", "POST", "").Header.Get("Content-Location")
	assert.Equal(t, 410, as("bob", "GET", location).StatusCode)
	assert.Equal(t, 410, as("bob", "DELETE", location).StatusCode)
	assert.NotEqual(t, location, as("bob", "POST", "").Header.Get("Content-Location"))
	assert.Equal(t, 200, as("alice", "GET", location).StatusCode)
}

func TestWhichRequestsWithNoOwnerAreRelayed(t *testing.T) {
	app := newApplication(t)
	for _, tc := range []struct {
		flags   []string
		relayed bool
	}{
		{nil, true},
		{[]string{"--owner-header", "X-Id"}, false},
		{[]string{"--owner-cookie", "session"}, false},
		{[]string{"--auth-url", app.URL + "/auth"}, false},
		{[]string{"--owner-cookie", "session", "--anonymous"}, true},
		{[]string{"--owner-header", "", "--anonymous"}, true},
		{[]string{"--auth-url", app.URL + "/auth", "--anonymous"}, true},
	} {
		server, url, admin := listenWithAdmin(t, append([]string{"relay", "--to", app.URL}, tc.flags...)...)
		resp := send(t, "POST", url+"/chat?say=a&end", "Stitch-Run", "forged")
		assert.Contains(t, readAll(t, resp), "data: a\n")
		assert.Equal(t, tc.relayed, resp.Header.Get("Content-Location") != "", tc.flags)
		assert.Regexp(t, "^[0-9a-f]{12}$", (<-app.streams).Header.Get("Stitch-Run"))
		if !tc.relayed {
			awaitLog(t, server, "no owner")
			assert.Contains(t, readAll(t, send(t, "GET", admin+"/metrics")), "\nstitch_unowned_total 1\n")
		}
	}
}
