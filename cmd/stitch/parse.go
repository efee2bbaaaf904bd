package main

import (
	"errors"
	"io"
	"strings"

	"github.com/spf13/pflag"
)

// parse reads a command's flags, wherever they stand among its arguments.
func parse(flags *pflag.FlagSet, args []string, help string, c *console) error {
	flags.SortFlags = false
	flags.Usage = func() {}
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	unknown, isUnknown := errors.AsType[*pflag.NotExistError](err)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		const noise = "[=true|false]"
		usage := strings.ReplaceAll(flags.FlagUsagesWrapped(100), noise, strings.Repeat(" ", len(noise)))
		return errors.Join(err, c.write([]byte(help+"\nFlags:\n"+usage)))
	case isUnknown && unknown.GetSpecifiedShortnames() != "":
		// pflag's own text quotes the rest of the argument, which may be a header.
		return usagef("unknown shorthand flag: -%s; see stitch %s --help", unknown.GetSpecifiedName(), flags.Name())
	case err != nil:
		return usagef("%v; see stitch %s --help", err, flags.Name())
	}
	return nil
}
