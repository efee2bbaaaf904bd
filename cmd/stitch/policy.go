package main

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/check"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

// newPolicy returns the policy that the flags below edit as they are parsed.
func newPolicy() *transport.Policy {
	return &transport.Policy{Protocols: protocol.All(), MaxEventSize: transport.DefaultMaxEventSize}
}

// makeEndless is transport.Feed, less what other flags have set.
func makeEndless(p *transport.Policy) {
	feed := transport.Feed()
	p.Endless, p.MaxRefusals = feed.Endless, feed.MaxRefusals
	p.MaxAttempts = cmp.Or(p.MaxAttempts, feed.MaxAttempts)
}

// addPaceFlags adds the flags for what the user decides.
func addPaceFlags(flags *pflag.FlagSet, p *transport.Policy) {
	flags.Func("delay", "wait this `time` before the first attempt (default 3s, or the API's or the server's own)", func(s string) (err error) {
		p.Delay, err = parseDuration(s)
		p.Delay = cmp.Or(p.Delay, -1)
		return err
	})
	flags.Func("max-backoff", "the longest `time` that the doubling wait grows to (default 30s)", setDuration(&p.MaxBackoff))
	flags.Func("max-wait", "the longest `time` that a server may ask us to wait (default 5m)", setDuration(&p.MaxWait))
	flags.Func("max-attempts", "give up after `n` attempts in a row without progress, or \"unlimited\" (default 8)", func(s string) error {
		if strings.EqualFold(strings.TrimSpace(s), "unlimited") {
			p.MaxAttempts = math.MaxInt
			return nil
		}
		n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 31)
		if err != nil {
			return errors.New(`want a number from 0, or "unlimited"`)
		}
		p.MaxAttempts = cmp.Or(int(n), -1)
		return nil
	})
	flags.Func("idle-timeout", "take silence for this `time` as a drop (default off)", setOptionalDuration(&p.IdleTimeout))
	flags.Func("event-timeout", "take this `time` with no event as a drop, even with heartbeats (default off)", setOptionalDuration(&p.EventTimeout))
	flags.Func("max-event-size", "the largest event, in `bytes` (default 64M)", setSize(&p.MaxEventSize))
	flags.Func("no-content", "the `action` for a 204 on a reconnect: stop, retry or fail (default stop)", setChoice(&p.NoContent,
		map[string]transport.NoContentAction{"stop": transport.NoContentStop, "retry": transport.NoContentRetry, "fail": transport.NoContentFail}))
}

// addRuleFlags adds the flags for what is true of an API that no protocol claims.
// It returns how the user spelled the rules that are functions.
func addRuleFlags(flags *pflag.FlagSet, p *transport.Policy) *check.Given {
	r := &p.Rules
	given := new(check.Given)
	flags.Func("protocol", "also use a protocol that no URL shows, by `name`: ntfy or eventsource", func(s string) error {
		var extra transport.Protocol
		err := setChoice(&extra, map[string]transport.Protocol{"ntfy": protocol.Ntfy(), "eventsource": protocol.EventSource()})(s)
		p.Protocols = append(p.Protocols, extra)
		given.Protocol = strings.ToLower(strings.TrimSpace(s))
		return err
	})
	flags.Func("cursor-param", "send the cursor in the query parameter with this `name`", func(s string) error {
		r.Resume = protocol.ResumeQuery(s)
		given.CursorParam = s
		return nil
	})
	flags.Func("cursor-json", "read the cursor from this `member` of each event's JSON, such as meta.seq", func(s string) error {
		path := strings.Split(s, ".")
		r.Cursor = protocol.JSONCursor(path[0], path[1:]...)
		given.CursorJSON = s
		return nil
	})
	endsAt := func(rule func(...string) func(transport.Event) bool) func(string) error {
		return func(s string) error {
			before := r.Terminal
			this := rule(s)
			r.Terminal = func(e transport.Event) bool { return this(e) || (before != nil && before(e)) }
			return nil
		}
	}
	flags.Func("terminal-type", "an event of this `type` completes the stream; may be repeated", endsAt(protocol.TerminalTypes))
	flags.Func("terminal-data", "an event with just this `data` completes the stream; may be repeated", endsAt(protocol.TerminalData))
	onClose := "probe"
	if r.Close == transport.CloseEnd {
		onClose = "end"
	}
	flags.Func("on-close", "the `action` for a clean end: probe, end or reconnect (default "+onClose+")", setChoice(&r.Close,
		map[string]transport.CloseAction{"probe": transport.CloseProbe, "end": transport.CloseEnd, "reconnect": transport.CloseReconnect}))
	flags.BoolVar(&r.AllowGaps, "allow-gaps", false, "reconnect even with no cursor, though events may be lost")
	flags.BoolVar(&r.RetryConnect, "retry-connect", false, "retry the first connection too")
	return given
}

func addResendFlag(flags *pflag.FlagSet, p *transport.Policy) {
	flags.BoolVar(&p.Rules.Resend, "resend", false, "allow a request other than GET to be sent again")
}
