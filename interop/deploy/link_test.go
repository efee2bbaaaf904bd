package deploy

import (
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// A link carries TCP connections to a server, and cuts them when it is told to.
type link struct {
	addr string
	// lost makes it take connections and bytes and pass nothing on, as if the server's machine had vanished.
	lost atomic.Bool

	mu   sync.Mutex
	open []*net.TCPConn // the clients' sides
}

func startLink(t *testing.T, server string) *link {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	l := &link{addr: listener.Addr().String()}
	t.Cleanup(func() {
		listener.Close()
		l.closeAll()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.carry(client.(*net.TCPConn), server)
		}
	}()
	return l
}

func (l *link) carry(client *net.TCPConn, addr string) {
	defer client.Close()
	l.mu.Lock()
	l.open = append(l.open, client)
	l.mu.Unlock()
	defer l.forget(client)
	if l.lost.Load() {
		io.Copy(io.Discard, client)
		return
	}
	server, err := net.Dial("tcp", addr)
	if err != nil {
		client.SetLinger(0)
		return
	}
	defer server.Close()

	go func() {
		io.Copy(unlessLost{l, server}, client)
		server.Close()
	}()
	if _, err := io.Copy(unlessLost{l, client}, server); err != nil {
		client.SetLinger(0) // a reset is passed on as one
	}
	if l.lost.Load() {
		io.Copy(io.Discard, client)
	}
}

type unlessLost struct {
	*link
	to io.Writer
}

func (u unlessLost) Write(p []byte) (int, error) {
	if u.lost.Load() {
		return len(p), nil
	}
	return u.to.Write(p)
}

func (l *link) forget(client *net.TCPConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = slices.DeleteFunc(l.open, func(c *net.TCPConn) bool { return c == client })
}

// closeAll ends every connection in good order, as a sidecar that restarts would. It returns how many.
func (l *link) closeAll() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.open {
		conn.Close()
	}
	closed := len(l.open)
	l.open = nil
	return closed
}

// cutSome closes or resets about a quarter of the connections. It returns how many.
func (l *link) cutSome(random *rand.Rand) (cut int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.open {
		if random.IntN(4) > 0 {
			continue
		}
		if random.IntN(2) == 0 {
			conn.SetLinger(0)
		}
		conn.Close()
		cut++
	}
	return cut
}
