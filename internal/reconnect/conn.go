package reconnect

import (
	"bytes"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/sse"
)

const (
	// drainTime is how long a response that has said all is given to end.
	drainTime      = 100 * time.Millisecond
	longestOpening = 4 << 10
)

// A Conn is one response that feeds a stream. Only Close may run beside Read.
type Conn struct {
	Response *http.Response
	// Delimited is sse.Delimited, noted before wrapping the response changes its length.
	Delimited bool

	closing  sync.Once
	body     buffer.Lookahead // of Response.Body as it came
	opened   instant
	received int64
	most     int64 // bytes that Read may give in all

	silence *Silence // nil once the timeouts are off
	// mu keeps the watchdog, which asks silence, apart from all but the blocked read.
	mu           sync.Mutex
	watchdog     *time.Timer
	blockedSince instant // zero between reads
	timedOut     error
}

func newConn(resp *http.Response, silence *Silence) *Conn {
	silence.restart()
	return &Conn{
		Response: resp, Delimited: sse.Delimited(resp),
		body: buffer.Lookahead{ReadCloser: resp.Body}, opened: now(), most: math.MaxInt64, silence: silence,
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
	if c.silence.isTimed() {
		n, err = c.readInTime(p)
	} else {
		n, err = c.body.Read(p)
	}
	c.received += int64(n)
	return n, err
}

func (c *Conn) readInTime(p []byte) (int, error) {
	left, timeout := c.silence.left(0)
	switch ahead, ended := c.body.Peeked(); {
	case timeout == nil, len(ahead) > 0, ended != nil:
		defer c.silence.noteWait(now())
		return c.body.Read(p)
	case left <= 0:
		c.body.Fail(timeout)
		return 0, timeout
	}
	c.mu.Lock()
	c.blockedSince = now()
	if c.watchdog == nil {
		c.watchdog = time.AfterFunc(left, c.expire)
	} else {
		c.watchdog.Reset(left)
	}
	c.mu.Unlock()

	n, err := c.body.Read(p)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.watchdog.Stop()
	c.silence.noteWait(c.blockedSince)
	c.blockedSince = 0
	if c.timedOut != nil {
		err = c.timedOut
		c.body.Fail(err)
	}
	return n, err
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

// Peek is that of a buffer.Lookahead. With IdleTimeout it waits for that, past the deadline,
// since the server's next heartbeat shows whether the silence was a drop.
func (c *Conn) Peek(most int, deadline time.Time) ([]byte, bool) {
	idle := c.silence.settings.IdleTimeout
	if ahead, ended := c.Peeked(); idle <= 0 || ended != nil || len(ahead) >= most || !time.Now().Before(deadline) {
		return c.body.Peek(most, deadline)
	}
	data, ok := c.body.Peek(most, time.Now().Add(idle))
	if !ok {
		c.body.Fail(failure.ErrIdle)
	}
	return data, ok
}

// Peeked is that of a buffer.Lookahead.
func (c *Conn) Peeked() ([]byte, error) { return c.body.Peeked() }

// Opening reads just far enough to tell whether the body is an event stream. It must come
// before any other read. It is Undecided if the body ends first. The timeouts run only if
// timed, since a first response may be an ordinary answer that takes its time.
//
// It reads into room as far as that goes, which may be nil, or the buffer of the next Read.
func (c *Conn) Opening(room []byte, timed bool) (opening sse.Opening) {
	read := c.body.Read
	if timed {
		read = c.readInTime
	}
	start, isJSON := room[:0:len(room)], sse.MediaTypeOf(c.Response.Header) == "application/json"
	for err := error(nil); opening == sse.Undecided && err == nil && len(start) < longestOpening; {
		if len(start) == cap(start) {
			start = slices.Grow(start, longestOpening)
		}
		var n int
		n, err = read(start[len(start):cap(start)])
		switch start = start[:len(start)+n]; {
		case len(start) == 0:
		case isJSON && start[0] <= ' ': // which keeps a slow answer alive, and must not be held up
			opening = sse.AsText
		case start[0] == ':':
			opening = openingComment(start[1:])
		default:
			opening = sse.OpeningOf(start)
		}
	}
	c.body.Unread(start)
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
	defer time.AfterFunc(drainTime, func() { _ = c.Close() }).Stop()
	_, _ = c.body.Read(make([]byte, 1))
}

// Close may be called during a read, which it interrupts.
func (c *Conn) Close() (err error) {
	c.closing.Do(func() { err = c.body.Close() })
	return err
}
