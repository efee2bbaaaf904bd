// Package upload holds a new request's body in memory, within a budget, since the
// relay's handler may outlive the connection.
package upload

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/outline"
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

// The ways in which Load fails, besides an *http.MaxBytesError. Their texts are fit for the client.
var (
	ErrNoRoom     = errors.New("too many request bodies are on their way; try again shortly")
	ErrStalled    = errors.New("nothing of the request's body came for a minute")
	ErrUnreadable = errors.New("the request's body could not be read")
)

// A Body is a new request's. It counts against the budget until the handler has read it.
type Body struct {
	w       http.ResponseWriter
	request *http.Request
	limit   int64
	budget  *Budget

	reserved reservation
	loaded   bool
	loadErr  error
	outline  []byte
	copies   []*http.Request // handed out, and so perhaps with a parsed form

	mu        sync.Mutex // for the handler, which may read and close from several goroutines
	pieces    [][]byte
	read      position // the handler's
	discarded bool     // it was closed before its end
}

// New returns r's body, which may have up to limit bytes. It reads nothing yet.
func New(w http.ResponseWriter, r *http.Request, limit int64, budget *Budget) *Body {
	return &Body{w: w, request: r, limit: limit, budget: budget}
}

// A position is a place in a body's pieces.
type position struct{ piece, offset int }

func (b *Body) isEmpty() bool { return b.request.Body == nil || b.request.Body == http.NoBody }

// Load receives the body, if that is still to do, at owner's expense.
func (b *Body) Load(owner string) error {
	if !b.loaded && !b.isEmpty() {
		b.loaded = true
		b.reserved.owner = owner
		b.loadErr = b.receive()
	}
	return b.loadErr
}

func (b *Body) receive() error {
	declared := max(b.request.ContentLength, 0)
	if declared > b.limit {
		return &http.MaxBytesError{Limit: b.limit}
	}
	if !b.budget.hasRoom(&b.reserved, declared) {
		return ErrNoRoom // before the upload, where that can be foreseen
	}
	guard := newStallGuard(http.MaxBytesReader(b.w, b.request.Body, b.limit), b.w)
	defer guard.timer.Stop()
	err := b.readPieces(guard, declared)
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge, errors.Is(err, ErrNoRoom), errors.Is(err, ErrStalled):
		return err
	case !errors.Is(err, io.EOF):
		return ErrUnreadable
	}
	b.outline = outline.Of(&optionReader{body: b})
	return nil
}

// readPieces reads until an error, which is io.EOF for a whole body.
func (b *Body) readPieces(source io.Reader, declared int64) (err error) {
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
			return ErrNoRoom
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

// Outline returns the loaded body's outline, or nil.
func (b *Body) Outline() []byte { return b.outline }

// Pieces returns the loaded body. They are valid until the handler reads it.
func (b *Body) Pieces() [][]byte { return b.pieces }

// ForOption returns the request for one of the functions in Options, with a body of its own to read.
func (b *Body) ForOption() *http.Request {
	copied := *b.request
	if !b.isEmpty() {
		copied.Body = io.NopCloser(&optionReader{body: b})
	}
	b.copies = append(b.copies, &copied)
	return &copied
}

// ForHandler returns the request for the handler, whose reading uses the body up.
func (b *Body) ForHandler(ctx context.Context) *http.Request {
	copied := b.request.Clone(ctx)
	if !b.isEmpty() {
		copied.Body = b
	}
	b.copies = append(b.copies, copied)
	return copied
}

// ForProtocols returns the request for Options.Protocols, which ask for its body
// long after the handler has used that up. They get its outline, if it has one.
func (b *Body) ForProtocols() *http.Request {
	copied := *b.request
	copied.GetBody = nil
	if fields := b.outline; fields != nil {
		copied.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(fields)), nil }
	}
	return &copied
}

func (b *Body) Read(p []byte) (int, error) {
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
func (b *Body) readAt(at *position, p []byte) (n int, err error) {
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
func (b *Body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.read.piece < len(b.pieces) {
		b.discarded = true
	}
	b.free()
	return nil
}

func (b *Body) free() {
	for _, piece := range b.pieces {
		if cap(piece) == maxPiece {
			fullPieces.Put((*[maxPiece]byte)(piece[:maxPiece]))
		}
	}
	b.pieces = nil
	b.budget.release(&b.reserved)
}

// CleanUp is the last call. It removes the temporary files of forms that were
// parsed from the request's copies, of which net/http knows nothing.
func (b *Body) CleanUp() {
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
	body *Body
	at   position
}

func (r *optionReader) Read(p []byte) (int, error) {
	if err := r.body.Load(""); err != nil {
		return 0, err
	}
	r.body.mu.Lock()
	defer r.body.mu.Unlock()
	return r.body.readAt(&r.at, p)
}

// A stallGuard ends a read that takes longer than uploadStall. It sets no deadline
// until then, since that would replace the server's own ReadTimeout.
type stallGuard struct {
	source      io.Reader
	timer       *time.Timer
	interrupted chan struct{}
}

func newStallGuard(source io.Reader, w http.ResponseWriter) stallGuard {
	interrupted := make(chan struct{})
	return stallGuard{source, time.AfterFunc(uploadStall, func() {
		defer close(interrupted)
		_ = http.NewResponseController(w).SetReadDeadline(time.Unix(1, 0)) // not every writer has deadlines
	}), interrupted}
}

func (g stallGuard) Read(p []byte) (int, error) {
	n, err := g.source.Read(p)
	if g.timer.Stop() {
		g.timer.Reset(uploadStall)
		return n, err
	}
	<-g.interrupted
	return 0, ErrStalled
}
