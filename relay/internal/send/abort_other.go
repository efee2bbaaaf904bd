//go:build !linux

package send

import "net"

// undelivered is known on Linux only. Elsewhere a reset may discard the last
// events, which a client can still get by resuming.
func undelivered(*net.TCPConn) int { return 0 }
