package send

import (
	"net"
	"net/http"
	"time"
)

// resetPause gives a peer time to read what it has received. Some systems drop that at a reset.
const resetPause = 50 * time.Millisecond

// longAgo is a deadline that has passed, and so ends what is waiting.
var longAgo = time.Unix(1, 0)

// abort breaks a response off, so that it cannot look complete. It does not return.
//
// The panic is enough for HTTP/2, which resets the stream, and for HTTP/1.1,
// which leaves out the last chunk. The rest is for middleware that recovers from
// it, and for HTTP/1.0, which nginx speaks by default: there a close is the clean
// end of a body, and only a TCP reset says otherwise.
func abort(control *http.ResponseController, r *http.Request) {
	if !r.ProtoAtLeast(1, 1) {
		if conn, _, err := control.Hijack(); err == nil {
			reset(conn)
			panic(http.ErrAbortHandler)
		}
	}
	if control.SetWriteDeadline(longAgo) != nil && r.ProtoMajor == 1 {
		if conn, _, err := control.Hijack(); err == nil {
			_ = conn.Close() // it is broken either way
		}
	}
	panic(http.ErrAbortHandler)
}

// reset ends a connection with a TCP reset, after what was written has arrived.
func reset(conn net.Conn) {
	// The socket goes first, since closing a TLS connection sends a clean end of its own.
	socket := conn
	for {
		wrapper, ok := socket.(interface{ NetConn() net.Conn })
		if !ok {
			break
		}
		socket = wrapper.NetConn()
	}
	if tcp, ok := socket.(*net.TCPConn); ok && tcp.SetLinger(0) == nil {
		awaitDelivery(tcp)
	}
	_ = socket.Close() // it is broken either way
	_ = conn.Close()
}

// awaitDelivery waits while the peer keeps taking what was written, which a reset would discard.
func awaitDelivery(conn *net.TCPConn) {
	pending := undelivered(conn)
	for progressed := time.Now(); pending > 0 && time.Since(progressed) < writeTimeout; {
		time.Sleep(resetPause)
		if now := undelivered(conn); now < pending {
			pending = now
			progressed = time.Now()
		}
	}
	time.Sleep(resetPause)
}
