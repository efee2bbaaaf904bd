package main

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOwners(t *testing.T) {
	own := []string{"X-User-Id", "X-Team-Id"}
	for name, tc := range map[string]struct {
		flags  ownerFlags
		header http.Header
		want   string
	}{
		// Stored streams hold digests of these, so they must not change.
		"the default headers": {ownerFlags{headers: credentialHeaders}, http.Header{"Authorization": {"Bearer a"}, "X-Api-Key": {"b"}, "Cookie": {"session=c"}}, "Bearer a\nb\n"},
		"one of them empty":   {ownerFlags{headers: credentialHeaders}, http.Header{"Authorization": {""}, "X-Api-Key": {"b"}}, "\nb\n"},
		"one header":          {ownerFlags{headers: own[:1]}, http.Header{"X-User-Id": {"42", "7"}}, "42\n7\n"},
		"each header once":    {ownerFlags{headers: own}, http.Header{"X-User-Id": {"42"}, "X-Team-Id": {"7"}}, "42\n7\n"},
		"a plain cookie":      {ownerFlags{credentialHeaders, "session"}, http.Header{"Api-Key": {"k"}, "Cookie": {"a=1;  session =c d= ; b"}}, "k\n\x00c d=\n"},

		"one header of two": {ownerFlags{headers: own}, http.Header{"X-Team-Id": {"42"}}, "\x01X-Team-Id:42\n"},
		"JSON in a cookie":  {ownerFlags{cookie: "session"}, http.Header{"Cookie": {`session={"user":"zoë\\"}`}}, "\x00" + `{"user":"zoë\\"}` + "\n"},
		"an empty header":   {ownerFlags{headers: credentialHeaders}, http.Header{"Authorization": {""}}, ""},
		"a scheme alone":    {ownerFlags{headers: credentialHeaders}, http.Header{"Authorization": {"bearer"}}, ""},
		"an empty cookie":   {ownerFlags{cookie: "session"}, http.Header{"Cookie": {`session=""; session=`}}, ""},
	} {
		assert.Equal(t, tc.want, tc.flags.of(&http.Request{Header: tc.header}), name)
	}
}

func TestDifferentUsersAreNeverOneOwner(t *testing.T) {
	random := rand.New(rand.NewPCG(16, 1))
	// Few pieces, so that values which could be confused do meet.
	pieces := []string{"a", "42", `"`, `\`, "é", "\xff", ",", "=", ":", "{", "x y", "X-Team-Id:", "session="}
	values := func() (list []string) {
		for range random.IntN(3) {
			value := pieces[random.IntN(len(pieces))]
			for range random.IntN(3) {
				value += pieces[random.IntN(len(pieces))]
			}
			if value != `""` { // which is no value
				list = append(list, value)
			}
		}
		return list
	}
	for _, flags := range []ownerFlags{
		{cookie: "session"},
		{headers: []string{"Authorization"}, cookie: "session"},
		{headers: []string{"X-User-Id", "X-Team-Id"}},
		{headers: []string{"Authorization", "X-User-Id", "X-Team-Id"}, cookie: "session"},
	} {
		users := map[string]string{}
		for range 20_000 {
			header := http.Header{}
			for _, name := range flags.headers {
				header[name] = values()
			}
			if cookies := values(); flags.cookie != "" && cookies != nil {
				header.Set("Cookie", "other=1; session="+strings.Join(cookies, "; session="))
			}
			owner, user := flags.of(&http.Request{Header: header}), fmt.Sprintf("%q", header)
			if earlier, taken := users[owner]; taken {
				require.Equal(t, earlier, user, "%+v", flags)
			}
			users[owner] = user
		}
		assert.Greater(t, len(users), 1000)
	}
}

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
