// Package nowait lets a goroutine write to a server's client with no risk of waiting
// for it, which an [net/http.ResponseWriter] has no way to promise.
package nowait

import (
	"context"
	"net"
	"net/http"
)

// Listener gives each TCP connection as a [*Conn]. Its server needs [ConnContext] too.
type Listener struct{ net.Listener }

// Accept implements net.Listener.
func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return &Conn{TCPConn: tcp}, nil
	}
	return conn, err
}

type connKey struct{}

// ConnContext is for the field of that name in [net/http.Server].
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// ConnOf returns the connection of a request that came through a [Listener], or nil.
// It is nil for HTTP/2 too, where requests share one.
func ConnOf(r *http.Request) *Conn {
	if conn, ok := r.Context().Value(connKey{}).(*Conn); ok && r.ProtoMajor == 1 {
		return conn
	}
	return nil
}

// A Conn is a TCP connection whose writes can be kept from waiting. Write, Try and
// Drain are for one goroutine at a time.
type Conn struct {
	*net.TCPConn
	trying bool
	unsent []byte
}

// Try calls write, during which Write neither waits nor fails: it keeps what the socket does
// not take at once. Try reports whether all was taken. If not, [Conn.Drain] must follow.
func (c *Conn) Try(write func()) (sent bool) {
	c.trying = true
	defer func() { c.trying = false }()
	write()
	return len(c.unsent) == 0
}

// Drain sends what Try has left, and waits for that as any write does.
func (c *Conn) Drain() error {
	if len(c.unsent) == 0 {
		return nil
	}
	n, err := c.TCPConn.Write(c.unsent)
	if c.unsent = c.unsent[n:]; err == nil {
		c.unsent = nil // lets go of the buffer
	}
	return err
}

// Write sends p after what Try has left.
func (c *Conn) Write(p []byte) (n int, err error) {
	if !c.trying {
		if err := c.Drain(); err != nil {
			return 0, err
		}
		return c.TCPConn.Write(p)
	}
	if len(c.unsent) == 0 {
		n = writeOnce(c.TCPConn, p)
	}
	c.unsent = append(c.unsent, p[n:]...)
	return len(p), nil
}

// NetConn returns the socket, as [crypto/tls.Conn.NetConn] does.
func (c *Conn) NetConn() net.Conn { return c.TCPConn }
