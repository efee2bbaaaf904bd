package pipe

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Widen lets a pipe hold a whole batch, so that its write need not wait for the reader several
// times. It does nothing to other files, nor if the user's pipes have used up their quota.
func Widen(f *os.File) {
	const size = 256 << 10
	if now, err := unix.FcntlInt(f.Fd(), unix.F_GETPIPE_SZ, 0); err == nil && now < size {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETPIPE_SZ, size)
	}
}

// unread returns the bytes that are in the pipe. Linux counts them under the lock
// that a read holds, so each read is wholly before the count or wholly after it.
func unread(f *os.File) (int64, error) {
	n, err := unix.IoctlGetUint32(int(f.Fd()), unix.TIOCINQ) // also named FIONREAD
	return int64(n), err
}

// readerLeft waits for that long, unless the pipe has no reader.
func readerLeft(f *os.File, wait time.Duration) bool {
	watched := []unix.PollFd{{Fd: int32(f.Fd())}}                          //nolint:gosec // a descriptor is small
	_, _ = unix.Ppoll(watched, new(unix.NsecToTimespec(int64(wait))), nil) // a signal only cuts the wait short
	return watched[0].Revents&unix.POLLERR != 0
}
