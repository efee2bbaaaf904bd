package main

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

const defaultMaxEventSize = 64 << 20

// asFlags turns the options that the library's errors name into this command's.
var asFlags = strings.NewReplacer(
	"Policy.MaxAttempts", "--max-attempts", "Policy.MaxEventSize", "--max-event-size", "Policy.IdleTimeout", "--idle-timeout",
	"Policy.NoContent", "--no-content", "Policy.CheckRedirect", "--location", "Policy.Protocols", "--protocol",
	"Rules.Cursor", "--cursor-json", "Rules.Resume", "--cursor-param", "Rules.Resend", "--resend", "Rules.AllowGaps", "--allow-gaps",
	" (see Policy.CheckRetry)", "", " (Policy.Prepare can renew a token)", "", " (from Rules.Verify)", "", " (from Rules.Resume)", "",
)

// newPolicy returns the policy that the flags below edit as they are parsed.
func newPolicy() *transport.Policy {
	return &transport.Policy{Protocols: protocol.All(), MaxEventSize: defaultMaxEventSize}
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
		n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 31)
		if p.MaxAttempts = cmp.Or(int(n), -1); strings.EqualFold(s, "unlimited") {
			p.MaxAttempts = math.MaxInt
		} else if err != nil {
			return errors.New(`want a number from 0, or "unlimited"`)
		}
		return nil
	})
	flags.Func("idle-timeout", "take silence for this `time` as a drop (default off)", func(s string) (err error) {
		p.IdleTimeout, err = parseDuration(s)
		return err
	})
	flags.Func("max-event-size", "the largest event, in `bytes` (default 64M)", setSize(&p.MaxEventSize))
	flags.Func("no-content", "the `action` for a 204 on a reconnect: stop, retry or fail (default stop)", setChoice(&p.NoContent,
		map[string]transport.NoContentAction{"stop": transport.NoContentStop, "retry": transport.NoContentRetry, "fail": transport.NoContentFail}))
}

// ruleText is how the user spelled the rules that are functions.
type ruleText struct{ protocol, cursorParam, cursorJSON string }

// addRuleFlags adds the flags for what is true of an API that no protocol claims.
func addRuleFlags(flags *pflag.FlagSet, p *transport.Policy) *ruleText {
	r, text := &p.Rules, new(ruleText)
	flags.Func("protocol", "also use a protocol that no URL shows, by `name`: ntfy or eventsource", func(s string) error {
		var extra transport.Protocol
		err := setChoice(&extra, map[string]transport.Protocol{"ntfy": protocol.Ntfy(), "eventsource": protocol.EventSource()})(s)
		p.Protocols, text.protocol = append(p.Protocols, extra), strings.ToLower(strings.TrimSpace(s))
		return err
	})
	flags.Func("cursor-param", "send the cursor in the query parameter with this `name`", func(s string) error {
		r.Resume, text.cursorParam = protocol.ResumeQuery(s), s
		return nil
	})
	flags.Func("cursor-json", "read the cursor from this `member` of each event's JSON, such as meta.seq", func(s string) error {
		path := strings.Split(s, ".")
		r.Cursor, text.cursorJSON = protocol.JSONCursor(path[0], path[1:]...), s
		return nil
	})
	endsAt := func(rule func(...string) func(transport.Event) bool) func(string) error {
		return func(s string) error {
			before, this := r.Terminal, rule(s)
			r.Terminal = func(e transport.Event) bool { return this(e) || (before != nil && before(e)) }
			return nil
		}
	}
	flags.Func("terminal-type", "an event of this `type` completes the stream; may be repeated", endsAt(protocol.TerminalTypes))
	flags.Func("terminal-data", "an event with just this `data` completes the stream; may be repeated", endsAt(protocol.TerminalData))
	flags.Func("on-close", "the `action` for a clean end: probe, end or reconnect (default probe)", setChoice(&r.Close,
		map[string]transport.CloseAction{"probe": transport.CloseProbe, "end": transport.CloseEnd, "reconnect": transport.CloseReconnect}))
	flags.BoolVar(&r.AllowGaps, "allow-gaps", false, "reconnect even with no cursor, though events may be lost")
	flags.BoolVar(&r.RetryConnect, "retry-connect", false, "retry the first connection too")
	return text
}

func addResendFlag(flags *pflag.FlagSet, p *transport.Policy) {
	flags.BoolVar(&p.Rules.Resend, "resend", false, "allow a request other than GET to be sent again")
}

// rulesFor returns rules for req that share no state with the transport's own.
func rulesFor(p *transport.Policy, req *http.Request) *transport.Rules {
	for _, claims := range p.Protocols {
		if rules := claims(req); rules != nil {
			return rules
		}
	}
	return &p.Rules
}

// cursorOf returns the cursor that a block sets, or nil.
func cursorOf(rules *transport.Rules, b *sse.Block) []byte {
	if rules.Cursor == nil || b.Kind != sse.Fields {
		return b.ID
	}
	return rules.Cursor(transport.Event{ID: b.ID, Type: b.Type, Data: b.JoinedData()})
}
