package decode

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

// zstdWindow is the largest that RFC 9659 allows in HTTP. The other formats bound their
// windows themselves: 32 KiB for gzip and deflate, and 16 MiB for br.
const zstdWindow = 8 << 20

// An opener starts to decode one member of a body: the part that one encoder wrote.
type opener func(*bufio.Reader) (io.Reader, error)

var decoders = map[string]opener{
	"gzip":    openGzip,
	"x-gzip":  openGzip,
	"deflate": openDeflate,
	"br":      func(r *bufio.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
	"zstd": func(r *bufio.Reader) (io.Reader, error) {
		// With a concurrency of one it starts no goroutine, and needs no Close.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow))
	},
}

func openGzip(r *bufio.Reader) (io.Reader, error) {
	member, err := gzip.NewReader(r)
	if err != nil {
		return nil, err
	}
	// Otherwise it would hold the end of a member back until the next one has begun.
	member.Multistream(false)
	return member, nil
}

// openDeflate takes zlib's format, which the standard asks for, and the bare one that many servers send.
func openDeflate(r *bufio.Reader) (io.Reader, error) {
	head, err := r.Peek(2)
	if err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	if head[0]&0x0f == 8 && (uint(head[0])<<8|uint(head[1]))%31 == 0 { // RFC 1950, section 2.2
		return zlib.NewReader(r)
	}
	return flate.NewReader(r), nil
}

// A reader undoes one coding.
type reader struct {
	source source
	open   opener
	input  *bufio.Reader
	member io.Reader // nil between members
	err    error
}

func (r *reader) Read(p []byte) (n int, err error) {
	for n == 0 && r.err == nil && len(p) > 0 {
		n, r.err = r.readMember(p)
	}
	if r.err != nil && r.source.failure != nil {
		r.err = r.source.failure // a decoder may have reworded it
	}
	return n, r.err
}

func (r *reader) readMember(p []byte) (n int, err error) {
	if r.input == nil {
		r.input = bufio.NewReader(&r.source)
	}
	if r.member == nil {
		if _, err := r.input.Peek(1); err != nil {
			return 0, err
		}
		if r.member, err = r.open(r.input); err != nil {
			return 0, err
		}
	}
	n, err = r.member.Read(p)
	if errors.Is(err, io.EOF) {
		r.member, err = nil, nil
	}
	return n, err
}

// A source remembers how the compressed bytes failed, if they did.
type source struct {
	io.Reader
	failure error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if err != nil && err != io.EOF {
		s.failure = err
	}
	return n, err
}
