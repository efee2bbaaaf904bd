// Package interop tests Stitch against real SDKs, servers and middleware. It is
// a module of its own, never published, so that users inherit none of them.
package interop
