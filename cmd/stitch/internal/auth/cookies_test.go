package auth

import (
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRenewCookies(t *testing.T) {
	const sent = `session=old; theme={"a":"é"}`
	for setCookie, want := range map[string]string{
		"session=new; Path=/; HttpOnly": `theme={"a":"é"}; session=new`,
		`session={"b":"ü"}`:             `theme={"a":"é"}; session={"b":"ü"}`,
		"csrf=1; path=/chat":            sent + "; csrf=1",
		"session=new; Path=/chats":      sent,
		"session=; Max-Age=0":           `theme={"a":"é"}`,
		"=nameless":                     sent,

		"session=; Expires=Thu, 01 Jan 1970 00:00:00 GMT":                `theme={"a":"é"}`,
		"session=new; Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT": `theme={"a":"é"}; session=new`,
	} {
		r := httptest.NewRequest("POST", "/chat/7", nil)
		r.Header["Cookie"] = []string{"session=old", `theme={"a":"é"}`}
		RenewCookies(r, []string{setCookie})
		assert.Equal(t, []string{want}, r.Header["Cookie"], setCookie)
	}
}
