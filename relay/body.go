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
	// minBodyBuffer is the least that a body of unknown length grows to.
	minBodyBuffer = 4 << 10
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
	// The declared length is reserved first, so that a refusal comes before the upload.
	if err := b.reserve(min(declared, maxTrustedLength)); err != nil {
		return err
	}
	source := stallGuard{source: http.MaxBytesReader(b.w, b.request.Body, b.limit), w: b.w}
	for {
		err := b.readMore(source)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return b.tooLarge()
		}
		if refused, ok := errors.AsType[*refusal](err); ok {
			return refused
		}
		if err != nil {
			return badRequest.because("the request's body could not be read")
		}
	}
}

func (b *requestBody) readMore(source io.Reader) error {
	if len(b.data) < cap(b.data) {
		n, err := source.Read(b.data[len(b.data):cap(b.data)])
		b.data = b.data[:len(b.data)+n]
		return err
	}
	// A full buffer grows only once another byte has come.
	var next [1]byte
	if _, err := io.ReadFull(source, next[:]); err != nil {
		return err
	}
	if err := b.reserve(min(max(2*int64(cap(b.data)), minBodyBuffer), b.limit)); err != nil {
		return err
	}
	b.data = append(b.data, next[0])
	return nil
}

func (b *requestBody) reserve(size int64) error {
	if !b.budget.grow(&b.reserved, size) {
		return bodyMemory.because("too many request bodies are on their way; try again shortly")
	}
	b.data = append(make([]byte, 0, size), b.data...)
	return nil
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
