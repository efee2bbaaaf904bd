package main

import (
	"net/http"
	"strings"

	"github.com/spf13/pflag"
)

// ownerFlags say what in a request tells one client from another.
type ownerFlags struct {
	headers []string
	cookie  string
}

func (f *ownerFlags) add(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.headers, "owner-header", []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"},
		"the `names` of the headers that hold a client's credential")
	flags.StringVar(&f.cookie, "owner-cookie", "", "the `name` of a cookie that is part of the credential too")
}

// settle checks the parsed flags. A name that no request can have would make all clients one owner.
func (f *ownerFlags) settle(flags *pflag.FlagSet) error {
	for i, name := range f.headers {
		f.headers[i] = strings.TrimSpace(name)
		if f.headers[i] != "" && !token.MatchString(f.headers[i]) {
			return usagef("--owner-header wants the names of headers, with commas between them and no values")
		}
	}
	f.cookie = strings.TrimSpace(f.cookie)
	if flags.Changed("owner-cookie") && !token.MatchString(f.cookie) {
		return usagef("--owner-cookie wants the name of one cookie, with no value")
	}
	return nil
}

// of returns the credentials themselves; the relay stores only their digest.
// Instances that share a store must agree on this text, whatever their versions.
func (f *ownerFlags) of(r *http.Request) string {
	var owner strings.Builder
	for _, name := range f.headers {
		for _, value := range r.Header.Values(name) {
			owner.WriteString(value + "\n")
		}
	}
	for _, value := range f.cookieValues(r) {
		owner.WriteString("\x00" + value + "\n") // no header's value has a NUL
	}
	return owner.String()
}

// mayHaveNames is false without the cookie, where the owner may be a header that all visitors share.
func (f *ownerFlags) mayHaveNames(r *http.Request) bool {
	return f.cookie == "" || len(f.cookieValues(r)) > 0
}

// cookieValues has them all, since a sibling domain can put a cookie of the same name first.
func (f *ownerFlags) cookieValues(r *http.Request) []string {
	var values []string
	for _, cookie := range r.CookiesNamed(f.cookie) {
		if cookie.Value != "" {
			values = append(values, cookie.Value)
		}
	}
	return values
}
