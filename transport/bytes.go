package transport

import (
	"io"
	"net/http"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// A byteBody is any other answer that a relay has stored, from any number of
// connections. It is "An answer by byte" in docs/wire.md.
type byteBody struct {
	session
	link   link
	offset int64 // of the next byte
	length int64 // of the whole answer; negative until the relay has said
	err    error
	// watched says that a watcher reads this, and finishes the link once it has judged the end.
	watched bool
}

// resumeBytes wraps an answer that is no event stream, if a relay has stored it.
func resumeBytes(c call, resp *http.Response) {
	if resp == nil || resp.StatusCode != http.StatusOK || resp.Body == nil {
		return
	}
	from, ok := markOf(resp, wire.OffsetHeader)
	if !ok {
		return
	}
	if sse.Encoded(resp.Header) {
		warnOfCompression(c, &c.policy.Rules)
		return
	}
	if !takeOver(&c, nil, resp) {
		return
	}
	b := &byteBody{offset: from.After, length: -1}
	b.init(c)
	b.wrap(resp, b)
	b.link.attach(&b.session, locationOf(&b.call, from.Stream), wire.OffsetHeader, from.After)
	c.keepCookies(resp)
	b.learnLength()
}

// Read hands bytes over as they come, and resumes when it must.
func (b *byteBody) Read(p []byte) (n int, err error) {
	if !b.claim.isTaken() && !b.begin() {
		return b.conn.body.Read(p)
	}
	for b.err == nil && n == 0 && len(p) > 0 {
		n, b.err = b.advance(p)
	}
	if b.err != nil && !b.watched {
		b.link.finish(b.err)
	}
	return n, b.err
}

// advance does the next thing that the answer needs: it reads, resumes, or ends it.
func (b *byteBody) advance(p []byte) (int, error) {
	if b.offset == b.length {
		b.conn.drain()
		b.reporter.confirm()
		return 0, io.EOF
	}
	if err := b.left(); err != nil {
		return 0, err
	}
	if b.conn.ended() {
		return 0, b.resume()
	}
	if b.length > b.offset {
		p = p[:min(int64(len(p)), b.length-b.offset)]
	}
	b.conn.sawWork(b.offset)
	n := b.conn.read(p)
	b.offset += int64(n)
	b.reporter.noteBytes(n, b.offset == b.length)
	return n, nil
}

func (b *byteBody) resume() error {
	g := gap{after: b.offset, cause: b.conn.err, rules: new(Rules)}
	if g.cause == io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		g.cause = errClosed
		if b.length >= 0 {
			g.cause = errCut
		}
	}
	if err := b.link.resume(g); err != nil {
		return err
	}
	b.learnLength()
	return nil
}

func (b *byteBody) learnLength() {
	if length, ok := wire.ParseCount(b.conn.resp.Header.Get(wire.LengthHeader)); ok {
		b.length = length
		b.reporter.noteBytes(0, b.offset == b.length)
	}
}
