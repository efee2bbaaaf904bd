// Stitch reads, checks and serves Server-Sent Events streams that survive drops.
// Run "stitch --help" for its commands.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/term"
)

const overview = `stitch keeps a Server-Sent Events stream going when its connection drops.

Usage:
  stitch tail URL        print a stream, as curl -N does, across drops
  stitch check URL       find out whether and how an endpoint resumes
  stitch proxy --to URL  give a program in any language resumption
  stitch relay --to URL  make an upstream's streams resumable
  stitch postgres-sql    print the SQL that makes the relay's tables
  stitch version         print the version

Examples:
  stitch tail https://example.com/events -H "Authorization: Bearer $TOKEN"
  stitch check https://example.com/events
  stitch proxy --to https://api.openai.com

Run "stitch COMMAND --help" for its flags.
Exit codes: 0 complete, 1 failed, 2 wrong usage, 3 partial.
`

func main() {
	// A closed pipe is then an error, which ends the run quietly. Ignore would pass on to the commands of --exec.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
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
	c.fail(err)
	return exitCode(err)
}

func dispatch(ctx context.Context, args []string, c *console) error {
	if len(args) == 0 {
		return usagef("a command is missing: tail, check, proxy or relay; see stitch --help")
	}
	switch args[0] {
	case "tail":
		return interruptibly(ctx, func() error { return tail(ctx, args[1:], c) })
	case "check":
		return interruptibly(ctx, func() error { return checkEndpoint(ctx, args[1:], c) })
	case "proxy":
		return proxy(ctx, args[1:], c)
	case "relay":
		return serveRelay(ctx, args[1:], c)
	case "postgres-sql":
		return printPostgresSQL(args[1:], c)
	case "version", "--version":
		return printVersion(c)
	case "help", "-h", "--help":
		if len(args) > 1 {
			return dispatch(ctx, []string{args[1], "--help"}, c)
		}
		return c.write([]byte(overview))
	}
	return usagef("the first argument must be a command: tail, check, proxy or relay; see stitch --help")
}

// tidyTime is how long a command gets to end by itself after Ctrl-C.
const tidyTime = 250 * time.Millisecond

// interruptibly returns after Ctrl-C even if work is stuck in a read of standard
// input or a write to standard output, which no context can end.
func interruptibly(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(tidyTime):
		return context.Cause(ctx)
	}
}
