package failure

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"unicode"
)

var (
	queryText    = regexp.MustCompile(`\?[^\s"]+`)
	userInfoText = regexp.MustCompile(`://[^\s/"]*@`)
)

// A redacted error stands for one from another layer, whose text may quote the
// request or the server, and which may be io.EOF.
type redacted struct {
	text string
	err  error
}

// Redact returns err with a text that holds no query, user info or value of a request's header.
func Redact(err error, header http.Header) error {
	text := Scrub(err.Error(), header)
	text = userInfoText.ReplaceAllString(queryText.ReplaceAllString(text, ""), "://")
	text = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
	return &redacted{text: text, err: err}
}

func (r *redacted) Error() string { return r.text }

// Is takes the place of Unwrap, to hide io.EOF, which callers take for success.
func (r *redacted) Is(target error) bool {
	if target == io.ErrUnexpectedEOF && errors.Is(r.err, io.EOF) {
		return true
	}
	return target != io.EOF && errors.Is(r.err, target)
}

func (r *redacted) As(target any) bool { return errors.As(r.err, target) }

const quoteSize = 300

// Quote returns a colon and the start of a refusal's body, which usually says what
// to mend, less the values in secrets. It returns nothing for an empty body.
func Quote(body []byte, secrets http.Header) string {
	// It is scrubbed before it is shortened, which could leave half a secret unrecognised.
	text := strings.TrimSpace(Scrub(string(body), secrets))
	if len(text) > quoteSize {
		text = text[:quoteSize] + "…"
	}
	if text == "" {
		return ""
	}
	return ": " + text
}

// shortestSecret keeps header values such as "1" from blanking ordinary words.
const shortestSecret = 6

// Scrub blanks a request's header values in a message, which may quote them.
func Scrub(text string, h http.Header) string {
	for _, values := range h {
		for _, value := range values {
			// A token is often quoted without its scheme.
			for _, secret := range []string{value, value[strings.LastIndexByte(value, ' ')+1:]} {
				if len(secret) >= shortestSecret {
					text = strings.ReplaceAll(text, secret, "…")
				}
			}
		}
	}
	return text
}
