package redisstore

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// A localStream serves this process's readers of a stream that it produces, from
// what Redis has acknowledged.
type localStream struct {
	stream remoteStream
	run    store.Run
	wake   func()
	// cutOff ends when the run has failed and Redis cannot be told. Readers then wait for Redis no longer.
	cutOff context.Context
	cut    context.CancelFunc

	mu       sync.Mutex
	header   http.Header
	tail     tail
	trailer  []byte
	lastRead time.Time
}

func newLocalStream(stream remoteStream, run store.Run, wake func()) *localStream {
	l := &localStream{stream: stream, run: run, wake: wake, lastRead: time.Now()}
	l.cutOff, l.cut = context.WithCancel(context.Background())
	return l
}

// change edits the stream, and wakes its readers.
func (l *localStream) change(edit func()) {
	l.mu.Lock()
	edit()
	l.mu.Unlock()
	l.wake()
}

func (l *localStream) open(header http.Header) { l.change(func() { l.header = header }) }

func (l *localStream) markStopped() { l.change(func() { l.tail.progress.Stopped = true }) }

func (l *localStream) add(after int64, events [][]byte) {
	l.change(func() {
		if l.tail.progress.State == store.Running {
			l.tail.add(after, events)
		}
	})
}

// end takes the stream's last state from Redis.
func (l *localStream) end(final store.Progress) {
	l.change(func() {
		l.tail.setCount(final.Count)
		l.tail.progress = final
	})
}

// endUnstored makes the stream partial here, whatever Redis has.
func (l *localStream) endUnstored() {
	l.change(func() {
		if l.tail.progress.State == store.Running {
			l.tail.progress.State = store.Partial
			l.cut()
		}
	})
}

func (l *localStream) getTrailer() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.trailer
}

func (l *localStream) noteReader() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastRead = time.Now()
}

func (l *localStream) unread() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.lastRead)
}

func (l *localStream) info() store.Info {
	l.mu.Lock()
	defer l.mu.Unlock()
	return store.Info{Progress: l.tail.progress, Owner: l.run.Owner, Request: l.run.Request, Bare: l.run.Bare, Header: l.header}
}

// describe asks Redis, which is the first to know of a stop by another process.
func (l *localStream) describe(ctx context.Context) (store.Info, error) {
	ctx, cancel := untilEither(ctx, l.cutOff)
	defer cancel()
	info, err := l.stream.describe(ctx)
	if l.cutOff.Err() == nil {
		return info, err
	}
	info = l.info()
	if info.Header == nil {
		return store.Info{}, store.ErrGone
	}
	return info, nil
}

func (l *localStream) read(ctx context.Context, after int64) (store.Page, error) {
	l.mu.Lock()
	l.lastRead = time.Now()
	page, ok := l.tail.page(after)
	if page.State != store.Running {
		page.Trailer = l.trailer
	}
	l.mu.Unlock()
	if ok {
		return page, nil
	}
	ctx, cancel := untilEither(ctx, l.cutOff)
	defer cancel()
	page, err := l.stream.read(ctx, after)
	if l.cutOff.Err() != nil {
		return store.Page{Progress: l.info().Progress}, nil
	}
	return page, err
}

// untilEither returns a context that ends with ctx or with other.
func untilEither(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
