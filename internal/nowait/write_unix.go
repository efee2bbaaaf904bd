//go:build unix

package nowait

import (
	"net"
	"syscall"
)

// writeOnce returns how much of p the socket takes now. An error is left for the next write to meet.
func writeOnce(conn *net.TCPConn, p []byte) (n int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Write(func(fd uintptr) (done bool) {
			n, _ = syscall.Write(int(fd), p) // Go's sockets do not block
			return true
		})
	}
	return max(n, 0)
}
