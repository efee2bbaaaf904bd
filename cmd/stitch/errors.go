package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/relay"
)

const (
	exitComplete = iota
	exitFailed
	exitUsage
	exitPartial
)

// A usageError is a fault in the command line, or in a file that it names.
type usageError string

func (e usageError) Error() string { return string(e) }

func usagef(format string, args ...any) error { return usageError(fmt.Sprintf(format, args...)) }

// A partialError says that a stream began, and did not reach its end.
type partialError string

func (e partialError) Error() string { return string(e) }

func exitCode(err error) int {
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	if _, ok := errors.AsType[partialError](err); ok {
		return exitPartial
	}
	return exitFailed
}

// remedies words the library's remedies for the command line. One with a flag
// is offered only by the commands that have that flag.
var remedies = map[failure.Remedy]struct{ flag, text string }{
	failure.MaxAttempts:    {"max-attempts", "see --max-attempts"},
	failure.MaxEventSize:   {"max-event-size", "see --max-event-size"},
	failure.NoContent:      {"no-content", "see --no-content"},
	failure.CheckRedirect:  {"location", "see --location"},
	failure.CloseEnd:       {"on-close", "for a URL that works only once, use --on-close end"},
	failure.AllowGaps:      {"allow-gaps", "--allow-gaps accepts that"},
	failure.Cursor:         {"cursor-json", "--protocol or --cursor-json can supply one; --allow-gaps does without"},
	failure.Resume:         {"cursor-param", "see --cursor-param"},
	failure.Resend:         {"resend", "stitch relay in front of the server can resume it; if the server itself can, see --cursor-param and --resend"},
	failure.IdempotencyKey: {"header", "an Idempotency-Key header allows it"},
	failure.Relay:          {"header", "stitch relay in front of the server can resume it"},
}

// explain says what happened, and then which of a command's flags would help.
func explain(err error, flags *pflag.FlagSet) string {
	if errors.Is(err, relay.ErrTooLarge) {
		return "it is larger than --max-stream-size"
	}
	failed, ok := errors.AsType[*failure.Problem](err)
	if !ok {
		return err.Error()
	}
	reworded := failed.What()
	if remedy, ok := remedies[failed.Remedy]; ok && flags.Lookup(remedy.flag) != nil {
		reworded = fmt.Sprintf("%s (%s)", reworded, remedy.text)
	}
	return strings.Replace(err.Error(), failed.Error(), reworded, 1)
}
