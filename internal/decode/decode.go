// Package decode undoes a stream's Content-Encoding as the stream arrives.
package decode

import (
	"io"
	"net/http"
	"slices"
	"strings"
)

// maxCodings bounds the decoders of one stream, and so their memory.
const maxCodings = 2

// undecodable lists the codings that exist, and have no decoder here. Any other name,
// such as "none" or "utf-8", is a server's way to say that nothing was compressed.
var undecodable = []string{
	"aes128gcm", "compress", "dcb", "dcz", "exi", "pack200-gzip", "x-compress", // IANA's registry
	"bzip2", "lz4", "lzma", "snappy", "x-snappy-framed", "xz",
}

// Codings are those of one body, in the order in which they were applied.
type Codings []string

// Of returns the codings that a header names. It does not allocate if there are none.
func Of(h http.Header) Codings {
	var codings Codings
	for _, value := range h["Content-Encoding"] {
		for name := range strings.SplitSeq(value, ",") {
			name = strings.ToLower(strings.TrimSpace(name))
			if decoders[name] != nil || slices.Contains(undecodable, name) {
				codings = append(codings, name)
			}
		}
	}
	return codings
}

// None reports whether the body is as it was written.
func (c Codings) None() bool { return len(c) == 0 }

// Known reports whether the body can be decoded. NewReader and NewWriter need that.
func (c Codings) Known() bool {
	return len(c) <= maxCodings && !slices.ContainsFunc(c, func(name string) bool { return decoders[name] == nil })
}

// NewReader decodes r, which it does not read before its own first Read. Whatever the
// server has flushed is returned at once. If r ends inside the compressed data, the
// error is io.ErrUnexpectedEOF; an error of r's own is returned as it is.
func (c Codings) NewReader(r io.Reader) io.Reader {
	for _, name := range slices.Backward(c) {
		r = &reader{source: source{Reader: r}, open: decoders[name]}
	}
	return r
}

// Response makes resp's body the decoded one, and corrects its header as net/http
// does for gzip. It reports false, and changes nothing, if the codings are not known.
func Response(resp *http.Response) bool {
	codings := Of(resp.Header)
	if codings.None() || !codings.Known() {
		return codings.None()
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{codings.NewReader(resp.Body), resp.Body}
	resp.Header.Del("Content-Encoding")
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
	resp.Uncompressed = true
	return true
}
