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
	// A body is read in pieces, which grow between these sizes. Each is charged to the
	// budget when it is needed, so a body that is only announced holds next to nothing.
	minPiece, maxPiece = 4 << 10, 64 << 10
	// uploadStall is how long a body may send nothing, while it holds memory that others need.
	uploadStall = time.Minute
)

// fullPieces are used again, since garbage would let the process grow to twice the budget.
var fullPieces = sync.Pool{New: func() any { return new([maxPiece]byte) }}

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
	copies   []*http.Request // handed out, and so perhaps with a parsed form

	mu        sync.Mutex // for the handler, which may read and close from several goroutines
	pieces    [][]byte
	read      position // the handler's
	discarded bool     // it was closed before its end
}

// A position is a place in a body's pieces.
type position struct{ piece, offset int }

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
	if !b.budget.hasRoom(&b.reserved, declared) {
		return errBodyMemory // before the upload, where that can be foreseen
	}
	err := b.readPieces(stallGuard{source: http.MaxBytesReader(b.w, b.request.Body, b.limit), w: b.w}, declared)
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return b.tooLarge()
	}
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused
	}
	if !errors.Is(err, io.EOF) {
		return badRequest.because("the request's body could not be read")
	}
	return nil
}

var errBodyMemory = bodyMemory.because("too many request bodies are on their way; try again shortly")

// readPieces reads until an error, which is io.EOF for a whole body.
func (b *requestBody) readPieces(source io.Reader, declared int64) (err error) {
	for err == nil {
		held := b.reserved.size
		size := min(max(held, minPiece), maxPiece, b.limit-held)
		var first []byte
		if held < declared {
			size = min(size, declared-held)
		} else {
			// Nothing more is announced, so a piece is added only once another byte has come.
			first = make([]byte, 1)
			if _, err := io.ReadFull(source, first); err != nil {
				return err
			}
		}
		if !b.budget.grow(&b.reserved, size) {
			return errBodyMemory
		}
		piece := append(newPiece(size), first...)
		for len(piece) < cap(piece) && err == nil {
			var n int
			n, err = source.Read(piece[len(piece):cap(piece)])
			piece = piece[:len(piece)+n]
		}
		b.pieces = append(b.pieces, piece)
	}
	return err
}

func newPiece(size int64) []byte {
	if size == maxPiece {
		return fullPieces.Get().(*[maxPiece]byte)[:0]
	}
	return make([]byte, 0, size)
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
	b.copies = append(b.copies, &copied)
	return &copied
}

// forHandler returns the request for the handler, whose reading uses the body up.
func (b *requestBody) forHandler(ctx context.Context) *http.Request {
	copied := b.request.Clone(ctx)
	if !b.isEmpty() {
		copied.Body = b
	}
	b.copies = append(b.copies, copied)
	return copied
}

// forProtocols returns the request for Options.Protocols, which ask for its body
// long after the handler has used that up. They get its outline, if it has one.
func (b *requestBody) forProtocols(outline []byte) *http.Request {
	copied := *b.request
	copied.GetBody = nil
	if outline != nil {
		copied.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(outline)), nil }
	}
	return &copied
}

func (b *requestBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.discarded {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.readAt(&b.read, p)
	if b.read.piece == len(b.pieces) {
		b.free()
	}
	return n, err
}

// readAt moves a position on. It is called with the lock held.
func (b *requestBody) readAt(at *position, p []byte) (n int, err error) {
	for at.piece < len(b.pieces) {
		copied := copy(p[n:], b.pieces[at.piece][at.offset:])
		n += copied
		if at.offset += copied; at.offset < len(b.pieces[at.piece]) {
			return n, nil
		}
		*at = position{piece: at.piece + 1}
	}
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

// Close frees what has not been read. It may be called again.
func (b *requestBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.read.piece < len(b.pieces) {
		b.discarded = true
	}
	b.free()
	return nil
}

func (b *requestBody) free() {
	for _, piece := range b.pieces {
		if cap(piece) == maxPiece {
			fullPieces.Put((*[maxPiece]byte)(piece[:maxPiece]))
		}
	}
	b.pieces = nil
	b.budget.release(&b.reserved)
}

// cleanUp is the last call. It removes the temporary files of forms that were
// parsed from the request's copies, of which net/http knows nothing.
func (b *requestBody) cleanUp() {
	_ = b.Close() // it cannot fail
	for _, copied := range b.copies {
		if form := copied.MultipartForm; form != nil && form != b.request.MultipartForm {
			_ = form.RemoveAll() // net/http ignores this error too
		}
	}
}

// An optionReader loads the body at its first Read. Options.Owner seldom reads,
// so the owner is nearly always known before any memory is spent.
type optionReader struct {
	body *requestBody
	at   position
}

func (r *optionReader) Read(p []byte) (int, error) {
	if err := r.body.load(""); err != nil {
		return 0, err
	}
	r.body.mu.Lock()
	defer r.body.mu.Unlock()
	return r.body.readAt(&r.at, p)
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
