package main

import (
	"cmp"
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/check"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

// newPolicy returns the policy that the flags below edit as they are parsed. It names the
// built-in protocols, which puts them before the rules that flags give for any other stream.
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
	flags.Func("delay", "wait this `time` before the first attempt (default at once, unless the server names a time)", setDurationOrNone(&p.Delay))
	flags.Func("max-backoff", "the longest `time` that the doubling wait grows to (default 30s)", setDuration(&p.MaxBackoff))
	flags.Func("max-wait", "the longest `time` that a server may ask us to wait (default 5m)", setDuration(&p.MaxWait))
	flags.Func("max-attempts", "give up after `n` attempts in a row without progress, or \"unlimited\" (default about 3m of them)", func(s string) error {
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
	flags.Func("idle-timeout", "take silence for this `time` as a drop, or never with 0 (default learned from heartbeats)", setDurationOrNone(&p.IdleTimeout))
	flags.Func("event-timeout", "take this `time` with no event as a drop, even with heartbeats (default off)", setOptionalDuration(&p.EventTimeout))
	flags.Func("max-event-size", "the largest event, in `bytes` (default 64M)", setSize(&p.MaxEventSize))
	flags.Func("no-content", "the `action` for a 204 on a reconnect: stop, retry or fail (default stop)", setChoice(&p.NoContent,
		map[string]transport.NoContentAction{"stop": transport.NoContentStop, "retry": transport.NoContentRetry, "fail": transport.NoContentFail}))
}

// setDurationOrNone is for a field whose zero means its default, and which is negative for none.
func setDurationOrNone(field *time.Duration) func(string) error {
	return func(text string) error {
		d, err := parseDuration(text)
		*field = cmp.Or(d, -1)
		return err
	}
}

// addRuleFlags adds the flags for what is true of an API that no protocol claims.
// It returns how the user spelled the rules that are functions.
func addRuleFlags(flags *pflag.FlagSet, p *transport.Policy) *check.Given {
	r := &p.Rules
	given := new(check.Given)
	flags.Func("protocol", "also use a protocol that no URL shows, by `name`: docker, eventsource or ntfy", func(s string) error {
		err := setChoice(&given.Protocol, map[string]string{"docker": "DockerEvents", "eventsource": "EventSource", "ntfy": "Ntfy"})(s)
		byName := map[string]transport.Protocol{"DockerEvents": protocol.DockerEvents(), "EventSource": protocol.EventSource(), "Ntfy": protocol.Ntfy()}
		p.Protocols = append(p.Protocols, byName[given.Protocol])
		return err
	})
	flags.Func("cursor-param", "send the cursor in the query parameter with this `name`", func(s string) error {
		r.Resume = protocol.ResumeQuery(s)
		given.CursorParam = s
		return nil
	})
	flags.Func("cursor-json", "read the cursor from this `member` of each event's JSON, such as meta.seq", func(s string) error {
		r.Cursor = jsonMember(s)
		given.CursorJSON = s
		return nil
	})
	flags.Func("expired-json", "an event with this `member=value`, such as object.code=410, says that the cursor is too old", func(s string) error {
		member, value, _ := strings.Cut(s, "=")
		if member, value = strings.TrimSpace(member), strings.TrimSpace(value); member == "" || value == "" {
			return errors.New("want a member and its string or number, such as object.code=410")
		}
		find := jsonMember(member)
		r.Expired = func(e transport.Event) bool { return string(find(e)) == value }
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

// jsonMember finds a string or a number by a path such as meta.seq.
func jsonMember(path string) func(transport.Event) []byte {
	names := strings.Split(path, ".")
	return protocol.JSONCursor(names[0], names[1:]...)
}

func addResendFlag(flags *pflag.FlagSet, p *transport.Policy) {
	flags.BoolVar(&p.Rules.Resend, "resend", false, "allow a request other than GET to be sent again")
}
