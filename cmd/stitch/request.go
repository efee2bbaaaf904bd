package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/internal/sse"
)

// requestFlags are curl's, as far as a stream needs them.
type requestFlags struct {
	method        string
	headers, data []string
	rawData       []string
	location      bool
}

func (f *requestFlags) add(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "send a `header`, \"Name: value\", or those in @FILE, one to a line")
	flags.StringVarP(&f.method, "request", "X", "", "the `method` (default GET, or POST with --data)")
	flags.StringArrayVarP(&f.data, "data", "d", nil, "send this `body`, or that in @FILE; @- is standard input")
	flags.StringArrayVar(&f.rawData, "data-raw", nil, "send this `body`, even if it starts with @")
	flags.BoolVarP(&f.location, "location", "L", false, "follow a redirect to another origin, which gets none of your headers")
	// These come along when a curl command is pasted, and ask for what happens anyway.
	for name, short := range map[string]string{"no-buffer": "N", "show-error": "S", "compressed": ""} {
		flags.BoolP(name, short, false, "")
		flags.Lookup(name).Hidden = true
	}
}

// token is the form of a method and of a header's name.
var token = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

func (f *requestFlags) request(ctx context.Context, args []string, c *console) (*http.Request, error) {
	if len(args) != 1 {
		return nil, usagef("expected one URL, got %d arguments; a header or body with spaces needs quotes", len(args))
	}
	target, err := parseURL(args[0])
	if err != nil {
		return nil, err
	}
	header, err := f.header(c)
	if err != nil {
		return nil, err
	}
	body, err := f.body(c)
	if err != nil {
		return nil, err
	}

	method := http.MethodGet
	if f.data != nil || f.rawData != nil {
		method = http.MethodPost
		if header["Content-Type"] == nil && json.Valid(body) {
			header.Set("Content-Type", "application/json")
		} else if header["Content-Type"] == nil {
			header.Set("Content-Type", "application/x-www-form-urlencoded")
		}
	}
	if method = cmp.Or(strings.ToUpper(strings.TrimSpace(f.method)), method); !token.MatchString(method) {
		return nil, usagef("the method given with -X is not one word")
	}
	req, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, withoutURL(err)
	}
	if header["Accept"] == nil {
		header.Set("Accept", sse.MediaType)
	}
	header.Del("Accept-Encoding") // net/http must do the decoding, or the stream cannot be read
	req.Header, req.Host = header, cmp.Or(header.Get("Host"), req.Host)
	return req, nil
}

// parseURL never quotes text, which may hold a password or a key.
func parseURL(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if scheme, _, _ := strings.Cut(text, "/"); !strings.HasSuffix(scheme, ":") {
		text = "http://" + text // as curl does
	}
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return nil, usagef("the URL is malformed: look at its host, its port and its %% escapes")
	case u.Scheme != "http" && u.Scheme != "https":
		return nil, usagef("the URL must start with http:// or https://")
	case u.Hostname() == "":
		return nil, usagef("the URL has no host")
	}
	u.RawQuery = strings.ReplaceAll(u.RawQuery, " ", "%20")
	return u, nil
}

func (f *requestFlags) header(c *console) (http.Header, error) {
	header := http.Header{}
	for i, given := range f.headers {
		lines, where := []string{given}, func(int) string { return fmt.Sprintf("header %d", i+1) }
		if name, ok := strings.CutPrefix(given, "@"); ok {
			text, err := readText(name, c)
			if err != nil {
				return nil, err
			}
			lines = strings.Split(lineEnds.Replace(string(text)), "\n")
			where = func(n int) string { return fmt.Sprintf("line %d of %s", n+1, name) }
		}
		for n, line := range lines {
			name, value, ok := strings.Cut(line, ":")
			switch name, value = strings.TrimSpace(name), strings.TrimSpace(value); {
			case name == "" && !ok:
			case !ok || !token.MatchString(name):
				return nil, usagef(`%s is not of the form "Name: value"`, where(n))
			case strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
				return nil, usagef("%s has a control character in its value", where(n))
			default:
				header.Add(name, value)
			}
		}
	}
	// Media types are no secret, and messages need to name them.
	c.secrets = header.Clone()
	c.secrets.Del("Accept")
	c.secrets.Del("Content-Type")
	return header, nil
}

func (f *requestFlags) body(c *console) ([]byte, error) {
	var parts [][]byte
	for _, given := range f.data {
		part := []byte(given)
		if name, ok := strings.CutPrefix(given, "@"); ok {
			var err error
			if part, err = readText(name, c); err != nil {
				return nil, err
			}
		}
		parts = append(parts, part)
	}
	for _, given := range f.rawData {
		parts = append(parts, []byte(given))
	}
	return bytes.Join(parts, []byte("&")), nil
}

// readText returns a file, or for "-" standard input, less what an editor adds.
func readText(name string, c *console) (text []byte, err error) {
	if name == "-" {
		text, err = io.ReadAll(c.in)
	} else {
		text, err = os.ReadFile(name) //nolint:gosec // the user names it
	}
	if err != nil {
		return nil, usagef("%v", err)
	}
	return trimText(text), nil
}

func trimText(text []byte) []byte {
	return bytes.TrimRight(bytes.TrimPrefix(text, []byte("\uFEFF")), "\r\n")
}

// withoutURL takes off the wrapper in which net/http quotes a URL and its query.
func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}
