package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"unicode"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/consume"
	"github.com/stitch/stitch/internal/textfile"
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
		if header["Content-Type"] == nil {
			contentType, err := contentTypeOf(body)
			if err != nil {
				return nil, err
			}
			header.Set("Content-Type", contentType)
		}
	}
	method = cmp.Or(strings.ToUpper(strings.TrimSpace(f.method)), method)
	if !token.MatchString(method) {
		return nil, usagef("the method given with -X is not one word")
	}
	req, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, consume.WithoutURL(err)
	}
	header.Del("Accept-Encoding") // net/http then asks for gzip, and decodes a refusal too
	req.Header = header
	req.Host = cmp.Or(header.Get("Host"), req.Host)
	return req, nil
}

// opensJSON looks at every line, since a comment or a Markdown fence may come first.
var opensJSON = regexp.MustCompile(`(?m)^\s*[{[]`)

// contentTypeOf refuses a body that opens as JSON and is none, which no one means as a form.
func contentTypeOf(body []byte) (string, error) {
	broken, isBroken := errors.AsType[*json.SyntaxError](json.Unmarshal(body, new(json.RawMessage)))
	if !isBroken {
		return "application/json", nil
	}
	if !opensJSON.Match(body) {
		return "application/x-www-form-urlencoded", nil
	}
	before := body[:max(broken.Offset-1, 0)]
	cause := broken.Error()
	if bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")) && bytes.ContainsAny(body[len(before):broken.Offset], "}]") {
		cause = "it has a trailing comma"
	}
	line := 1 + strings.Count(lineEnds.Replace(string(before)), "\n")
	return "", usagef("the body is not valid JSON at line %d: %s; to send it as it is, give a Content-Type with -H", line, cause)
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
		file, isFile := strings.CutPrefix(given, "@")
		if !isFile {
			if err := addHeader(header, given); err != nil {
				return nil, usagef("header %d %v", i+1, err)
			}
			continue
		}
		text, err := readText(file, c)
		if err != nil {
			return nil, err
		}
		for n, line := range strings.Split(lineEnds.Replace(string(text)), "\n") {
			if strings.HasPrefix(strings.TrimSpace(line), "#") {
				continue
			}
			if err := addHeader(header, line); err != nil {
				return nil, usagef("line %d of %s %v", n+1, file, err)
			}
		}
	}
	// Media types are no secret, and messages need to name them.
	c.secrets = header.Clone()
	c.secrets.Del("Accept")
	c.secrets.Del("Content-Type")
	return header, nil
}

// addHeader skips a blank line. Its errors never quote the line, which may hold a key.
func addHeader(header http.Header, line string) error {
	if strings.TrimSpace(line) == "" {
		return nil
	}
	name, value, ok := strings.Cut(line, ":")
	name = strings.TrimSpace(name)
	value = strings.TrimSpace(value)
	if !ok || !token.MatchString(name) {
		return errors.New(`is not of the form "Name: value"`)
	}
	if strings.ContainsFunc(value, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
		return errors.New("has a control character in its value")
	}
	header.Add(name, value)
	return nil
}

func (f *requestFlags) body(c *console) ([]byte, error) {
	var parts [][]byte
	for _, given := range f.data {
		file, isFile := strings.CutPrefix(given, "@")
		if !isFile {
			parts = append(parts, []byte(given))
			continue
		}
		text, err := readText(file, c)
		if err != nil {
			return nil, err
		}
		parts = append(parts, text)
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
	if text, err = textfile.Text(text); err != nil {
		return nil, usagef("@%s: %v", name, err)
	}
	return text, nil
}
