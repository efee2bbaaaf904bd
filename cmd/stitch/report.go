package main

import (
	"fmt"
	"strings"
	"time"
)

type verdict string

const (
	exact    verdict = "exact"
	replays  verdict = "replays"
	loses    verdict = "loses"
	noCursor verdict = "no-cursor"
	unknown  verdict = "unknown"
)

var verdictText = map[verdict]string{
	exact:    "resumes exactly",
	replays:  "replays, and Stitch removes the repeats",
	loses:    "ignores the cursor and loses events",
	noCursor: "has no cursor",
	unknown:  "could not tell",
}

// A report is what check prints.
type report struct {
	Verdict     verdict `json:"verdict"`
	Reason      string  `json:"reason"`
	Protocol    string  `json:"protocol"`
	Events      int     `json:"events"`
	RetryMS     *int64  `json:"retry_ms"`
	Heartbeats  int     `json:"heartbeats"`
	HeartbeatMS *int64  `json:"heartbeat_ms"`
	Ending      ending  `json:"ending"`
	WatchedMS   int64   `json:"watched_ms"`
	Policy      string  `json:"policy"`
	Advice      string  `json:"advice"`

	lastEvent string // how the text names the last event of a closed stream
}

func describe(r *recording) report {
	out := report{
		Protocol: r.rules.Name, Events: r.events, Heartbeats: len(r.heartbeats),
		Ending: r.ending, WatchedMS: r.watched.Milliseconds(),
	}
	if r.hasRetry {
		out.RetryMS = new(r.retry.Milliseconds())
	}
	if n := len(r.heartbeats); n > 1 {
		out.HeartbeatMS = new(r.heartbeats[n-1].Sub(r.heartbeats[0]).Milliseconds() / int64(n-1))
	}
	if r.lastIsDone {
		out.lastEvent = ", after [DONE]"
	} else if r.lastType != "" {
		out.lastEvent = fmt.Sprintf(", after an event of type %q", r.lastType)
	}
	return out
}

// advise writes the Policy for what was seen, and for the rules that the flags gave.
func (out *report) advise(r *recording, given *ruleText) {
	fields := []string{"Protocols: protocol.All()"}
	if r.isNtfy || given.protocol == "ntfy" {
		fields[0] = "Protocols: append(protocol.All(), protocol.Ntfy())"
	} else if given.protocol == "eventsource" {
		fields[0] = "Protocols: append(protocol.All(), protocol.EventSource())"
	}
	if rules := adviseRules(r, given); r.rules.Name == "" && rules != nil {
		fields = append(fields, "Rules: transport.Rules{"+strings.Join(rules, ", ")+"}")
	}
	if out.HeartbeatMS != nil && r.ending == stillOpen {
		fields = append(fields, fmt.Sprintf("IdleTimeout: %d * time.Second", *out.HeartbeatMS*3/1000+1))
	}

	switch {
	case out.Verdict == loses:
		fields = append(fields, "MaxAttempts: -1")
		out.Advice = "This makes a drop an error. If a gap does no harm, leave MaxAttempts out and set Rules.AllowGaps."
	case out.Verdict == noCursor:
		out.Advice = "A drop is reported as partial. For a live feed set Rules.AllowGaps; for a finite stream, put stitch relay in front."
	case r.ending == stillOpen && r.rules.Name == "":
		out.Advice = "If this feed must never end, set Rules.Close to transport.CloseReconnect."
	}
	out.Policy = "transport.Policy{" + strings.Join(fields, ", ") + "}"
}

func adviseRules(r *recording, given *ruleText) (rules []string) {
	if path := given.cursorJSON; path != "" {
		rules = append(rules, "Cursor: protocol.JSONCursor("+strings.ReplaceAll(fmt.Sprintf("%q", path), ".", `", "`)+")")
	}
	if name := given.cursorParam; name != "" {
		rules = append(rules, fmt.Sprintf("Resume: protocol.ResumeQuery(%q)", name))
	}
	if r.rules.Resend {
		rules = append(rules, "Resend: true")
	}
	switch {
	case r.ending != closed:
	case r.lastIsDone:
		rules = append(rules, `Terminal: protocol.TerminalData("[DONE]")`)
	case r.lastType != "" && r.lastType != "message" && r.types[r.lastType] == 1 && r.events > 1:
		rules = append(rules, fmt.Sprintf("Terminal: protocol.TerminalTypes(%q)", r.lastType))
	}
	return rules
}

func (out *report) String() string {
	lines := []string{"Verdict:    " + verdictText[out.Verdict], "Why:        " + out.Reason}
	if out.Ending == "" {
		return strings.Join(lines, "\n")
	}
	add := func(label, text string) {
		if text != "" {
			lines = append(lines, fmt.Sprintf("%-12s%s", label+":", text))
		}
	}
	ms := func(n int64) string { return (time.Duration(n) * time.Millisecond).String() }

	add("Protocol", out.Protocol)
	add("Events", fmt.Sprint(out.Events, " in ", ms(out.WatchedMS)))
	retry, heartbeats := "not set", fmt.Sprint(out.Heartbeats, " seen")
	if out.RetryMS != nil {
		retry = ms(*out.RetryMS)
	}
	if out.HeartbeatMS != nil {
		heartbeats += ", every " + ms(*out.HeartbeatMS)
	}
	add("Retry", retry)
	add("Heartbeats", heartbeats)
	add("Ends", map[ending]string{
		stillOpen: "not while it was watched", closed: "with a close" + out.lastEvent, dropped: "with a drop",
	}[out.Ending])
	add("Policy", out.Policy)
	add("Advice", out.Advice)
	return strings.Join(lines, "\n")
}
