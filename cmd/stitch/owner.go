package main

import (
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// credentialHeaders are the default of --owner-header. Each holds a secret, so the
// same value is the same client, whichever of them it comes in.
var credentialHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}

// ownerFlags say what in a request tells one client from another.
type ownerFlags struct {
	headers []string
	cookie  string
}

func (f *ownerFlags) add(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.headers, "owner-header", slices.Clone(credentialHeaders), "the `names` of the headers that hold a client's credential")
	flags.StringVar(&f.cookie, "owner-cookie", "", "the `name` of a cookie that is part of the credential too")
}

// settle checks the parsed flags. A name that no request can have would make all clients one owner.
func (f *ownerFlags) settle(flags *pflag.FlagSet) (err error) {
	if f.headers, err = headerNames("--owner-header", f.headers); err != nil {
		return err
	}
	f.cookie = strings.TrimSpace(f.cookie)
	if flags.Changed("owner-cookie") && !token.MatchString(f.cookie) {
		return usagef("--owner-cookie wants the name of one cookie, with no value")
	}
	return nil
}

// headerNames checks a flag's list, and returns it with no empty name.
func headerNames(flag string, typed []string) (names []string, err error) {
	for _, name := range typed {
		switch name = strings.TrimSpace(name); {
		case token.MatchString(name):
			names = append(names, http.CanonicalHeaderKey(name))
		case name != "":
			return nil, usagef("%s wants the names of headers, with commas between them and no values", flag)
		}
	}
	return names, nil
}

// of returns the credentials themselves; the relay stores only their digest.
// Instances that share a store must agree on this text, whatever their versions.
// No header's value has a line end or another control character, so those can part them.
func (f *ownerFlags) of(r *http.Request) string {
	var owner strings.Builder
	named, anybody := f.needsNames(r), false
	for _, name := range f.headers {
		for _, value := range r.Header.Values(name) {
			if named {
				owner.WriteString("\x01" + name + ":")
			}
			owner.WriteString(value + "\n")
			anybody = anybody || !isBlankCredential(name, value)
		}
	}
	for _, value := range f.cookieValues(r) {
		owner.WriteString("\x00" + value + "\n")
		anybody = true
	}
	if !anybody {
		return ""
	}
	return owner.String()
}

// needsNames reports whether r's values alone would leave open which header each
// came in, where that matters: user 42 is not team 42.
func (f *ownerFlags) needsNames(r *http.Request) bool {
	isOwn := func(name string) bool { return !slices.Contains(credentialHeaders, name) }
	notOnce := func(name string) bool { return len(r.Header.Values(name)) != 1 }
	return len(f.headers) > 1 && slices.ContainsFunc(f.headers, isOwn) && slices.ContainsFunc(f.headers, notOnce)
}

// isBlankCredential knows what a page sends for a visitor who has no token.
func isBlankCredential(header, value string) bool {
	return value == "" || (header == "Authorization" && strings.EqualFold(value, "Bearer"))
}

// mayHaveNames is false without the cookie, where the owner may be a header that all visitors share.
func (f *ownerFlags) mayHaveNames(r *http.Request) bool {
	return f.cookie == "" || len(f.cookieValues(r)) > 0
}

// cookieValues has them all, since a sibling domain can put a cookie of the same name first.
// It takes them as they were sent. Request.Cookies skips a value with a quote, a
// backslash or UTF-8 in it, which browsers send and other servers accept.
func (f *ownerFlags) cookieValues(r *http.Request) (values []string) {
	if f.cookie == "" {
		return nil
	}
	for _, line := range r.Header.Values("Cookie") {
		for pair := range strings.SplitSeq(line, ";") {
			name, value, _ := strings.Cut(strings.Trim(pair, " \t"), "=")
			if strings.Trim(name, " \t") == f.cookie && value != "" && value != `""` {
				values = append(values, value)
			}
		}
	}
	return values
}
