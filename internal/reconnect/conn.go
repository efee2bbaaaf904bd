package reconnect

import (
	"bytes"
	"context"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/sse"
)

const (
	// drainTime is how long a response that has said all is given to end.
	drainTime = 100 * time.Millisecond
	peekSize  = 4 << 10
)

// A Conn is one response that feeds a stream. Only Close may run beside Read.
type Conn struct {
	Response *http.Response
	// Delimited is sse.Delimited, noted before wrapping the response changes its length.
	Delimited bool

	body     io.ReadCloser      // Response.Body as it came
	cancel   context.CancelFunc // ends a reconnect's request; nil for the first
	closing  sync.Once
	opened   instant
	received int64
	most     int64 // bytes that Read may give in all
	err      error // how the body ended

	ahead   []byte     // peeked at, and yet to be read
	pending chan chunk // has the result of a read that Peek has left under way

	silence *Silence // nil once the timeouts are off
	// mu keeps the watchdog, which asks silence, apart from all but the blocked read.
	mu           sync.Mutex
	watchdog     *time.Timer
	blockedSince instant // zero between reads
	timedOut     error
}

type chunk struct {
	data []byte
	err  error
}

func newConn(resp *http.Response, cancel context.CancelFunc, silence *Silence) *Conn {
	silence.restart()
	return &Conn{
		Response: resp, Delimited: sse.Delimited(resp),
		body: resp.Body, cancel: cancel, opened: now(), most: math.MaxInt64, silence: silence,
	}
}

// Received returns the number of bytes that Read has given.
func (c *Conn) Received() int64 { return c.received }

// Expect keeps Read from giving more than size bytes in all.
func (c *Conn) Expect(size int64) { c.most = size }

// StopTimeouts makes Read wait as long as net/http would.
func (c *Conn) StopTimeouts() { c.silence = nil }

// Read returns the same error from the first on. The timeouts run during the call
// only, so a slow caller is never taken for a dead server.
func (c *Conn) Read(p []byte) (n int, err error) {
	if room := c.most - c.received; room > 0 && room < int64(len(p)) {
		p = p[:room]
	}
	if len(c.ahead) == 0 && c.err == nil {
		n = c.fill(p)
	} else {
		n = c.takeAhead(p)
	}
	c.received += int64(n)
	if len(c.ahead) > 0 {
		return n, nil
	}
	return n, c.err
}

func (c *Conn) takeAhead(p []byte) int {
	n := copy(p, c.ahead)
	if c.ahead = c.ahead[n:]; len(c.ahead) == 0 {
		c.ahead = nil // lets go of the buffer
	}
	return n
}

// fill reads from the body, and leaves its error in c.err.
func (c *Conn) fill(p []byte) (n int) {
	left, timeout := c.silence.left(0)
	switch {
	case timeout == nil:
		if c.silence.measuresWaits() {
			defer c.silence.noteWait(now())
		}
		return c.readBody(p)
	case left <= 0:
		c.err = timeout
		return 0
	}
	c.mu.Lock()
	c.blockedSince = now()
	if c.watchdog == nil {
		c.watchdog = time.AfterFunc(left, c.expire)
	} else {
		c.watchdog.Reset(left)
	}
	c.mu.Unlock()

	n = c.readBody(p)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog.Stop()
	c.silence.noteWait(c.blockedSince)
	c.blockedSince = 0
	if c.timedOut != nil {
		c.err = c.timedOut
	}
	return n
}

func (c *Conn) readBody(p []byte) (n int) {
	if c.pending == nil {
		n, c.err = c.body.Read(p)
		return n
	}
	next := <-c.pending
	c.ahead, c.err, c.pending = next.data, next.err, nil
	return c.takeAhead(p)
}

// expire ends a read that has waited for too long. Its timer may have been an earlier read's.
func (c *Conn) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blockedSince == 0 {
		return
	}
	switch left, timeout := c.silence.left(c.blockedSince.age()); {
	case timeout == nil:
	case left > 0:
		c.watchdog.Reset(left)
	default:
		c.timedOut = timeout
		_ = c.Close() // which is what ends the read
	}
}

// Peek reads on, and returns the new bytes, which Read will give too, and how the body has
// ended, if it has. If nothing comes within wait it returns nothing, and must not be called
// again. With IdleTimeout it waits for that instead, since the server's next heartbeat shows
// whether the silence was a drop.
func (c *Conn) Peek(wait time.Duration) ([]byte, error) {
	idle := c.silence.timeouts.Idle
	if idle > 0 {
		wait = idle
	}
	pending := make(chan chunk, 1)
	go func() {
		buf := make([]byte, peekSize)
		n, err := c.body.Read(buf)
		pending <- chunk{buf[:n], err}
	}()
	select {
	case next := <-pending:
		c.ahead, c.err = append(c.ahead, next.data...), next.err
		return next.data, c.err
	case <-time.After(wait):
	}
	if idle > 0 {
		c.err = failure.ErrIdle
	} else {
		c.pending = pending
	}
	return nil, c.err
}

// Peeked returns all that has been read ahead, and how the body has ended, if it has.
func (c *Conn) Peeked() ([]byte, error) { return c.ahead, c.err }

// Opening reads just far enough to tell whether the body is an event stream. It must come
// before any other read. It is Undecided if the body ends first. The timeouts run only if
// timed, since a first response may be an ordinary answer that takes its time.
//
// It reads into room as far as that goes, which may be nil, or the buffer of the next Read.
func (c *Conn) Opening(room []byte, timed bool) sse.Opening {
	read := c.readBody
	if timed {
		read = c.fill
	}
	start := room[:0:len(room)]
	opening, isJSON := sse.Undecided, sse.MediaTypeOf(c.Response.Header) == "application/json"
	for opening == sse.Undecided && c.err == nil && len(start) < peekSize {
		if len(start) == cap(start) {
			start = slices.Grow(start, peekSize)
		}
		start = start[:len(start)+read(start[len(start):cap(start)])]
		switch {
		case len(start) == 0:
		case isJSON && start[0] <= ' ': // which keeps a slow answer alive, and must not be held up
			opening = sse.AsText
		case start[0] == ':':
			opening = openingComment(start[1:])
		default:
			opening = sse.OpeningOf(start)
		}
	}
	c.ahead = start
	return opening
}

// openingComment judges what follows a body's first colon, which alone is too little. Servers
// write a space or a line end there, perhaps after a word such as "ok".
func openingComment(text []byte) sse.Opening {
	rest := bytes.TrimLeftFunc(text, func(r rune) bool { return r < unicode.MaxASCII && (unicode.IsLetter(r) || r == '-') })
	switch {
	case len(rest) == 0:
		return sse.Undecided
	case rest[0] == ' ', rest[0] == '\r', rest[0] == '\n':
		return sse.AsEvents
	}
	return sse.AsText
}

// Drain waits briefly for the end of a response that has said all. net/http then has its
// trailers, and can use the connection again.
func (c *Conn) Drain() {
	if c.err == nil {
		defer time.AfterFunc(drainTime, func() { _ = c.Close() }).Stop()
		c.readBody(make([]byte, 1))
	}
}

// Detach returns the response, for a new session to start from.
func (c *Conn) Detach() *http.Response {
	c.Response.Body = cancelOnClose{c.body, c.cancel}
	return c.Response
}

// Close may be called during a read, which it interrupts.
func (c *Conn) Close() (err error) {
	c.closing.Do(func() {
		err = c.body.Close()
		if c.cancel != nil {
			c.cancel()
		}
	})
	return err
}
