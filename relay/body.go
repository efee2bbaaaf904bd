package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
)

const (
	// A body of unknown length is read in pieces, which grow between these sizes.
	minPiece, maxPiece = 4 << 10, 1 << 20
	// maxTrustedLength is the most that is allocated on the word of a Content-Length.
	maxTrustedLength = 64 << 20
	// uploadStall is how long a body may send nothing, while it holds memory that others need.
	uploadStall = time.Minute
)

// A requestBody is a new request's body, in memory, since the handler may
// outlive the connection. It counts against the budget until the handler has read it.
type requestBody struct {
	w       http.ResponseWriter
	request *http.Request
	limit   int64
	budget  *bodyBudget

	reserved reservation
	loaded   bool
	loadErr  error

	mu        sync.Mutex // for the handler, which may read and close from several goroutines
	data      []byte
	discarded bool // it was closed before its end
}

func (b *requestBody) isEmpty() bool { return b.request.Body == nil || b.request.Body == http.NoBody }

// load receives the body, if that is still to do, at owner's expense.
func (b *requestBody) load(owner string) error {
	if !b.loaded && !b.isEmpty() {
		b.loaded = true
		b.reserved.owner = owner
		b.loadErr = b.receive()
	}
	return b.loadErr
}

func (b *requestBody) receive() error {
	declared := max(b.request.ContentLength, 0)
	if declared > b.limit {
		return b.tooLarge()
	}
	source := stallGuard{source: http.MaxBytesReader(b.w, b.request.Body, b.limit), w: b.w}
	pieces, err := b.readPieces(source, min(declared, maxTrustedLength))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return b.tooLarge()
	}
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused
	}
	switch {
	case !errors.Is(err, io.EOF):
		return badRequest.because("the request's body could not be read")
	case len(pieces) == 1:
		b.data = pieces[0]
	default:
		b.data = bytes.Join(pieces, nil)
	}
	return nil
}

// readPieces reads until an error, which is io.EOF for a whole body. The expected
// size is reserved first, so that a refusal comes before the upload. More goes into
// further pieces: one buffer that grew would leave as much garbage as it holds.
func (b *requestBody) readPieces(source io.Reader, expected int64) (pieces [][]byte, err error) {
	piece, err := b.newPiece(expected)
	for err == nil {
		if len(piece) < cap(piece) {
			var n int
			n, err = source.Read(piece[len(piece):cap(piece)])
			piece = piece[:len(piece)+n]
			continue
		}
		// A full piece gets a successor only once another byte has come.
		var next [1]byte
		if _, err = io.ReadFull(source, next[:]); err != nil {
			break
		}
		pieces = append(pieces, piece)
		held := b.reserved.size
		piece, err = b.newPiece(min(max(held, minPiece), maxPiece, b.limit-held))
		piece = append(piece, next[0])
	}
	return append(pieces, piece), err
}

func (b *requestBody) newPiece(size int64) ([]byte, error) {
	if !b.budget.grow(&b.reserved, size) {
		return nil, bodyMemory.because("too many request bodies are on their way; try again shortly")
	}
	return make([]byte, 0, size), nil
}

func (b *requestBody) tooLarge() error {
	return bodyTooLarge.because(fmt.Sprintf("the request's body is larger than %d bytes", b.limit))
}

// forOption returns the request for one of the functions in Options, with a body of its own to read.
func (b *requestBody) forOption() *http.Request {
	copied := *b.request
	if !b.isEmpty() {
		copied.Body = io.NopCloser(&optionReader{body: b})
	}
	return &copied
}

// forHandler returns the request for the handler, whose reading uses the body up.
func (b *requestBody) forHandler(ctx context.Context) *http.Request {
	copied := b.request.Clone(ctx)
	if !b.isEmpty() {
		copied.Body = b
	}
	return copied
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.discarded:
		return 0, http.ErrBodyReadAfterClose
	case len(b.data) == 0:
		return 0, io.EOF
	}
	n := copy(p, b.data)
	b.data = b.data[n:]
	if len(b.data) == 0 {
		b.free()
	}
	return n, nil
}

// Close frees what has not been read. It may be called again.
func (b *requestBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.data) > 0 {
		b.discarded = true
	}
	b.free()
	return nil
}

func (b *requestBody) free() {
	b.data = nil
	b.budget.release(&b.reserved)
}

// An optionReader loads the body at its first Read. Options.Owner seldom reads,
// so the owner is nearly always known before any memory is spent.
type optionReader struct {
	body *requestBody
	rest *bytes.Reader
}

func (r *optionReader) Read(p []byte) (int, error) {
	if r.rest == nil {
		if err := r.body.load(""); err != nil {
			return 0, err
		}
		r.rest = bytes.NewReader(r.body.data)
	}
	return r.rest.Read(p)
}

// A stallGuard ends a read that takes longer than uploadStall. It sets no deadline
// until then, since that would replace the server's own ReadTimeout.
type stallGuard struct {
	source io.Reader
	w      http.ResponseWriter
}

func (g stallGuard) Read(p []byte) (int, error) {
	interrupted := make(chan struct{})
	timer := time.AfterFunc(uploadStall, func() {
		defer close(interrupted)
		_ = http.NewResponseController(g.w).SetReadDeadline(longAgo) // not every writer has deadlines
	})
	n, err := g.source.Read(p)
	if timer.Stop() {
		return n, err
	}
	<-interrupted
	return 0, bodyStalled.because("nothing of the request's body came for a minute")
}
