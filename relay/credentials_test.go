package relay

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
		credentials Credentials
		header      http.Header
		want        string
	}{
		// Stored streams hold digests of these, so they must not change.
		"the default headers": {Credentials{}, http.Header{"Authorization": {"Bearer a"}, "X-Api-Key": {"b"}, "Cookie": {"session=c"}}, "Bearer a\nb\n"},
		"one of them empty":   {Credentials{}, http.Header{"Authorization": {""}, "X-Api-Key": {"b"}}, "\nb\n"},
		"one header":          {Credentials{Headers: own[:1]}, http.Header{"X-User-Id": {"42", "7"}}, "42\n7\n"},
		"each header once":    {Credentials{Headers: own}, http.Header{"X-User-Id": {"42"}, "X-Team-Id": {"7"}}, "42\n7\n"},
		"a plain cookie":      {Credentials{Cookie: "session"}, http.Header{"Api-Key": {"k"}, "Cookie": {"a=1;  session =c d= ; b"}}, "k\n\x00c d=\n"},

		"one header of two": {Credentials{Headers: own}, http.Header{"X-Team-Id": {"42"}}, "\x01X-Team-Id:42\n"},
		"JSON in a cookie":  {Credentials{Cookie: "session"}, http.Header{"Cookie": {`session={"user":"zoë\\"}`}}, "\x00" + `{"user":"zoë\\"}` + "\n"},
		"an empty header":   {Credentials{}, http.Header{"Authorization": {""}}, ""},
		"a scheme alone":    {Credentials{}, http.Header{"Authorization": {"bearer"}}, ""},
		"no cookie":         {Credentials{Cookie: "session"}, http.Header{"Authorization": {"shared"}}, ""},
		"an empty cookie":   {Credentials{Cookie: "session"}, http.Header{"Cookie": {`session=""; session=`}}, ""},
	} {
		assert.Equal(t, tc.want, tc.credentials.Owner(&http.Request{Header: tc.header}), name)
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
	for _, credentials := range []Credentials{
		{Cookie: "session"},
		{Headers: []string{"Authorization"}, Cookie: "session"},
		{Headers: []string{"X-User-Id", "X-Team-Id"}},
		{Headers: []string{"Authorization", "X-User-Id", "X-Team-Id"}, Cookie: "session"},
	} {
		users := map[string]string{}
		for range 5000 {
			header := http.Header{}
			for _, name := range credentials.Headers {
				header[name] = values()
			}
			if cookies := values(); credentials.Cookie != "" && cookies != nil {
				header.Set("Cookie", "other=1; session="+strings.Join(cookies, "; session="))
			}
			owner, user := credentials.Owner(&http.Request{Header: header}), fmt.Sprintf("%q", header)
			if earlier, taken := users[owner]; taken && owner != "" {
				require.Equal(t, earlier, user, "%+v", credentials)
			}
			users[owner] = user
		}
		assert.Greater(t, len(users), 500)
	}
}
