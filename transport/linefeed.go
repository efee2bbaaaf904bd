package transport

import (
	"bytes"
	"io"
	"net/http"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/sse"
)

// A feed of lines resumes as an event stream does, so a body does the work. Below
// it each line becomes an event, and above it each event becomes its line again:
//
//	{"seq":1}⏎   <──>   data: {"seq":1}⏎⏎
//	⏎            <──>   :⏎

const dataPrefix, commentPrefix = "data: ", ":"

// followLines wraps an answer of lines whose rules can ask for the rest.
func followLines(c call, m matcher, resp *http.Response) {
	if !takeOver(&c, &m, resp) {
		return
	}
	own := *c.transport
	own.next = lineSource{withoutRetries(own.base()), resp.Header.Get("Content-Type")}
	c.transport = &own

	resp.Body = &lineEncoder{ReadCloser: resp.Body}
	resp.Body = &lineDecoder{ReadCloser: resumeStream(c, m, resp)}
}

// A lineSource makes the answers to a feed's reconnects event streams, if they have the feed's media type.
type lineSource struct {
	base      http.RoundTripper
	mediaType string
}

func (s lineSource) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s.base.RoundTrip(req)
	switch {
	case err != nil || resp.StatusCode != http.StatusOK || resp.Body == nil || sse.Encoded(resp.Header):
	case record.HasType(resp.Header.Get("Content-Type"), s.mediaType):
		resp.Header.Set("Content-Type", sse.MediaType)
		resp.Body = &lineEncoder{ReadCloser: resp.Body}
	case isStream(resp):
		resp.Header.Del("Content-Type") // real events must not pass for lines
	}
	return resp, err
}

// A lineEncoder reads lines as events. It holds no half line back, so a connection that
// stops inside a line stops inside an event. A lone CR ends a line in SSE, and not here.
type lineEncoder struct {
	io.ReadCloser
	out buffer.Queue
	err error

	inLine  bool // the SSE line has its prefix
	inEvent bool
	afterCR bool
}

func (e *lineEncoder) Read(p []byte) (int, error) {
	if !e.out.HasReady() && e.err == nil {
		var n int
		n, e.err = e.ReadCloser.Read(p)
		e.encode(p[:n])
		e.out.MarkReady(len(e.out.Bytes()))
	}
	n := e.out.HandOver(p)
	if e.out.HasReady() {
		return n, nil
	}
	return n, e.err
}

func (e *lineEncoder) encode(src []byte) {
	for len(src) > 0 {
		piece := src[:pieceSize(src)]
		src = src[len(piece):]
		switch {
		case e.inLine, e.afterCR && piece[0] == '\n':
		case !e.inEvent && isLineEnd(piece[0]):
			e.out.Add([]byte(commentPrefix))
		default:
			e.out.Add([]byte(dataPrefix))
			e.inEvent = true
		}
		e.out.Add(piece)
		last := piece[len(piece)-1]
		e.inLine, e.afterCR = !isLineEnd(last), last == '\r'
		if e.inEvent && last == '\n' {
			e.out.Add(piece[len(piece)-1:])
			e.inEvent = false
		}
	}
}

// A lineDecoder undoes the work of lineEncoders, in place.
type lineDecoder struct {
	io.ReadCloser
	skip    int // bytes of a prefix that are still to come
	inLine  bool
	afterCR bool
}

func (d *lineDecoder) Read(p []byte) (int, error) {
	for {
		n, err := d.ReadCloser.Read(p)
		if size := d.decode(p[:n]); size > 0 || n == 0 || err != nil {
			return size, err
		}
	}
}

func (d *lineDecoder) decode(buf []byte) (size int) {
	for src := buf; len(src) > 0; {
		switch {
		case d.skip > 0:
			n := min(d.skip, len(src))
			d.skip, src = d.skip-n, src[n:]
		case d.inLine, d.afterCR && src[0] == '\n':
			n := pieceSize(src)
			d.inLine, d.afterCR = !isLineEnd(src[n-1]), src[n-1] == '\r'
			size += copy(buf[size:], src[:n])
			src = src[n:]
		case src[0] == '\n':
			src = src[1:] // an event's blank line
		case src[0] == commentPrefix[0]:
			d.skip, d.inLine = len(commentPrefix), true
		default:
			d.skip, d.inLine = len(dataPrefix), true
		}
	}
	return size
}

func isLineEnd(c byte) bool { return c == '\n' || c == '\r' }

// pieceSize returns the size of the start of buf that has no CR or LF, but perhaps as its last byte.
func pieceSize(buf []byte) int {
	buf = buf[:min(len(buf), 1<<10)] // or each of many CRs would search all of it for an LF
	for _, end := range []byte{'\n', '\r'} {
		if i := bytes.IndexByte(buf, end); i >= 0 {
			buf = buf[:i+1]
		}
	}
	return len(buf)
}
