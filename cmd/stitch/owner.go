package main

import (
	"net/http"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/relay"
)

// ownerFlags say what in a request tells one client from another.
type ownerFlags struct{ relay.Credentials }

func (f *ownerFlags) add(flags *pflag.FlagSet, o *relay.Options) {
	flags.StringSliceVar(&f.Headers, "owner-header", relay.CredentialHeaders(), "the `names` of the headers that hold a client's credential")
	flags.StringVar(&f.Cookie, "owner-cookie", "", "the `name` of a cookie that is part of the credential too")
	flags.BoolVar(&o.Anonymous, "anonymous", false, "with --auth-url or an --owner- flag, relay requests with no owner too; whoever has such a stream's URL can read it")
}

// settle checks the parsed flags. With none of them, the relay's own default stands.
func (f *ownerFlags) settle(flags *pflag.FlagSet, o *relay.Options) (err error) {
	if !flags.Changed("owner-header") && !flags.Changed("owner-cookie") {
		return nil
	}
	if f.Headers, err = headerNames("--owner-header", f.Headers); err != nil {
		return err
	}
	f.Cookie = strings.TrimSpace(f.Cookie)
	switch {
	case flags.Changed("owner-cookie") && !token.MatchString(f.Cookie):
		return usagef("--owner-cookie wants the name of one cookie, with no value")
	case len(f.Headers) == 0 && f.Cookie == "" && !o.Anonymous:
		return usagef("with an empty --owner-header no request has an owner, so none would be relayed: add --owner-cookie or --anonymous")
	}
	o.Owner = f.Owner
	return nil
}

// headerNames checks a flag's list, and returns it with no empty name. The result is not nil.
func headerNames(flag string, typed []string) ([]string, error) {
	names := []string{}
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
