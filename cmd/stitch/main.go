// Stitch reads, checks and serves Server-Sent Events streams that survive drops.
// Run "stitch --help" for its commands.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/stitch/stitch/transport"
)

const (
	exitComplete = iota
	exitFailed
	exitUsage
	exitPartial
)

const overview = `stitch keeps a Server-Sent Events stream going when its connection drops.

Usage:
  stitch tail URL        print a stream, as curl -N does, across drops
  stitch check URL       find out whether and how an endpoint resumes
  stitch proxy --to URL  give a program in any language resumption
  stitch relay --to URL  make an upstream's streams resumable

Examples:
  stitch tail https://example.com/events -H "Authorization: Bearer $TOKEN"
  stitch check https://example.com/events
  stitch proxy --to https://api.openai.com

Run "stitch COMMAND --help" for its flags.
Exit codes: 0 complete, 1 failed, 2 wrong usage, 3 partial.
`

func main() {
	signal.Ignore(syscall.SIGPIPE) // so that a closed pipe is an error, which ends the run quietly
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	os.Exit(run(ctx, os.Args[1:], &console{
		in: os.Stdin, out: os.Stdout, err: os.Stderr,
		outIsTerminal: term.IsTerminal(int(os.Stdout.Fd())),
		errIsTerminal: term.IsTerminal(int(os.Stderr.Fd())),
	}))
}

func run(ctx context.Context, args []string, c *console) int {
	err := dispatch(ctx, args, c)
	interrupted := ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)))
	if err == nil || interrupted || errors.Is(err, pflag.ErrHelp) || errors.Is(err, errOutputClosed) {
		return exitComplete
	}
	c.say(asFlags.Replace(strings.TrimPrefix(err.Error(), "stitch: ")))
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	if _, ok := errors.AsType[*transport.Error](err); ok {
		return exitPartial
	}
	return exitFailed
}

func dispatch(ctx context.Context, args []string, c *console) error {
	if len(args) == 0 {
		return usagef("a command is missing: tail, check, proxy or relay; see stitch --help")
	}
	switch args[0] {
	case "tail":
		return tail(ctx, args[1:], c)
	case "check":
		return check(ctx, args[1:], c)
	case "proxy":
		return proxy(ctx, args[1:], c)
	case "relay":
		return serveRelay(ctx, args[1:], c)
	case "help", "-h", "--help":
		if len(args) > 1 {
			return dispatch(ctx, []string{args[1], "--help"}, c)
		}
		return c.write([]byte(overview))
	}
	return usagef("the first argument must be a command: tail, check, proxy or relay; see stitch --help")
}

// A usageError is a fault in the command line, or in a file that it names.
type usageError string

func (e usageError) Error() string { return string(e) }

func usagef(format string, args ...any) error { return usageError(fmt.Sprintf(format, args...)) }

// parse reads a command's flags, wherever they stand among its arguments.
func parse(flags *pflag.FlagSet, args []string, help string, c *console) error {
	flags.SortFlags, flags.Usage = false, func() {}
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		const noise = "[=true|false]"
		usage := strings.ReplaceAll(flags.FlagUsagesWrapped(100), noise, strings.Repeat(" ", len(noise)))
		return errors.Join(err, c.write([]byte(help+"\nFlags:\n"+usage)))
	case err != nil:
		// After "in", pflag quotes the rest of the argument, which may be a header.
		message, _, _ := strings.Cut(err.Error(), " in -")
		return usagef("%s; see stitch %s --help", message, flags.Name())
	}
	return nil
}
