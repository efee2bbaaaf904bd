//go:build !linux

package pipe

import (
	"os"
	"time"
)

// Widen does nothing here.
func Widen(*os.File) {}

func unread(*os.File) (int64, error) { return 0, ErrUnsupported }

func readerLeft(*os.File, time.Duration) bool { return true }
