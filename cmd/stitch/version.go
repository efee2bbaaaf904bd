package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is the module's, which the go command takes from a tag or a commit.
func version() string {
	const unknown = "(devel)"
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return unknown
	}
	return cmp.Or(info.Main.Version, unknown)
}

func printVersion(c *console) error {
	return c.write(fmt.Appendf(nil, "stitch %s %s %s/%s\n", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH))
}
