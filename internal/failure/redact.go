package failure

import (
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"unicode"

	"github.com/stitch/stitch/internal/sse"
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
	text := sse.Scrub(err.Error(), header)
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
