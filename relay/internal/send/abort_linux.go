package send

import (
	"net"
	"syscall"
	"unsafe"
)

// undelivered returns the bytes that the peer has yet to acknowledge, or 0 if it never will.
func undelivered(conn *net.TCPConn) int {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0
	}
	var size int32
	_ = raw.Control(func(fd uintptr) { // if anything fails, size stays 0
		if _, err := syscall.Getpeername(int(fd)); err == nil {
			_, _, _ = syscall.Syscall(syscall.SYS_IOCTL, fd, syscall.TIOCOUTQ, uintptr(unsafe.Pointer(&size))) //nolint:gosec // tcp(7): SIOCOUTQ writes one int
		}
	})
	return int(size)
}
