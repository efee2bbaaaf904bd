//go:build !unix

package nowait

import "net"

// writeOnce leaves all to [Conn.Drain] where a socket cannot be asked what it takes now.
func writeOnce(*net.TCPConn, []byte) int { return 0 }
