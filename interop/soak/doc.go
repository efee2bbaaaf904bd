// Package soak holds the long and the hostile tests of the transport. They
// measure memory, so they are built only on Linux and without the race detector.
package soak
