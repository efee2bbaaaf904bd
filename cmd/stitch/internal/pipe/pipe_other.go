//go:build !linux

package pipe

import (
	"os"
	"time"
)

func unread(*os.File) (int64, error) { return 0, ErrUnsupported }

func readerLeft(*os.File, time.Duration) bool { return true }
