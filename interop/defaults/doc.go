// Package defaults tests that a program which adds the transport, with no options, is never worse off.
package defaults
