package relay

import (
	"net/http"
	"slices"
	"strings"
)

// credentialHeaders each hold a secret, so the same value is the same client, whichever of them it comes in.
var credentialHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}

// CredentialHeaders returns the headers that own a stream by default:
// Authorization, X-Api-Key, Api-Key and X-Goog-Api-Key.
func CredentialHeaders() []string { return slices.Clone(credentialHeaders) }

// Credentials tell one client from another by the secret that it sends, for a relay
// that does not know its users. A credential that changes in mid-answer loses its stream.
type Credentials struct {
	// Headers names the headers whose values own a stream. Nil means [CredentialHeaders].
	// An empty value, or "Bearer" alone, is no credential.
	Headers []string
	// Cookie, if set, names a cookie that is part of the credential too. A request without
	// it has no owner, whatever its headers, since all visitors may share those.
	Cookie string
}

// Owner is for [Options.Owner]. It returns the credentials themselves, of which the relay stores only a digest.
func (c Credentials) Owner(r *http.Request) string {
	cookies := c.cookieValues(r)
	if c.Cookie != "" && cookies == nil {
		return ""
	}
	if c.Headers == nil {
		c.Headers = credentialHeaders
	}
	// Stored streams have digests of this text, so it must not change. No header's
	// value has a line end or another control character, so those can part them.
	var owner strings.Builder
	named, anybody := c.needsNames(r), cookies != nil
	for _, name := range c.Headers {
		name = http.CanonicalHeaderKey(name)
		for _, value := range r.Header[name] {
			if named {
				owner.WriteString("\x01" + name + ":")
			}
			owner.WriteString(value + "\n")
			anybody = anybody || !isBlankCredential(name, value)
		}
	}
	for _, value := range cookies {
		owner.WriteString("\x00" + value + "\n")
	}
	if !anybody {
		return ""
	}
	return owner.String()
}

// isCredential reports whether an owner is what [Credentials.Owner] returns, or ends in that.
func isCredential(owner string) bool { return strings.HasSuffix(owner, "\n") }

// needsNames reports whether r's values alone would leave open which header each
// came in, where that matters: user 42 is not team 42.
func (c Credentials) needsNames(r *http.Request) bool {
	isCustom := func(name string) bool { return !slices.Contains(credentialHeaders, http.CanonicalHeaderKey(name)) }
	notOnce := func(name string) bool { return len(r.Header.Values(name)) != 1 }
	return len(c.Headers) > 1 && slices.ContainsFunc(c.Headers, isCustom) && slices.ContainsFunc(c.Headers, notOnce)
}

// isBlankCredential knows what a page sends for a visitor who has no token.
func isBlankCredential(header, value string) bool {
	return value == "" || (header == "Authorization" && strings.EqualFold(value, "Bearer"))
}

// cookieValues has them all, since a sibling domain can put a cookie of the same name first.
// It takes them as they were sent. Request.Cookies skips a value with a quote, a
// backslash or UTF-8 in it, which browsers send and other servers accept.
func (c Credentials) cookieValues(r *http.Request) (values []string) {
	if c.Cookie == "" {
		return nil
	}
	for _, line := range r.Header.Values("Cookie") {
		for pair := range strings.SplitSeq(line, ";") {
			name, value, _ := strings.Cut(strings.Trim(pair, " \t"), "=")
			if strings.Trim(name, " \t") == c.Cookie && value != "" && value != `""` {
				values = append(values, value)
			}
		}
	}
	return values
}
