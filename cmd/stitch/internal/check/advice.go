package check

import (
	"fmt"
	"strings"
)

const repeatsAfterRestart = "After a restart from a saved cursor, Stitch drops the cursor's own event if that comes first; " +
	"if the server goes further back, those events repeat."

// advise writes the Policy for what was seen and for the rules that were given,
// and says what that Policy leaves to the user.
func advise(report Report, seen *recording, given Given) (policy, advice string) {
	known := report.Protocol != ""
	var fields []string
	if seen.isNtfy {
		given.Protocol = "Ntfy"
	}
	if given.Protocol != "" {
		fields = append(fields, "Protocols: []transport.Protocol{protocol."+given.Protocol+"()}")
	}
	if rules := rulesCode(seen, given); !known && rules != nil {
		fields = append(fields, "Rules: transport.Rules{"+strings.Join(rules, ", ")+"}")
	}

	switch {
	case report.Verdict == Loses:
		fields = append(fields, "MaxAttempts: -1")
		advice = "This makes a drop an error. If a gap does no harm, leave MaxAttempts out and set Rules.AllowGaps."
	case report.Verdict == NoCursor:
		advice = "A drop is reported as partial. For a live feed set Rules.AllowGaps; for a finite stream, put stitch relay in front."
	case seen.ending == stillOpen && !known:
		advice = "If this feed must never end, start from transport.Feed(); feed.Follow also keeps its cursor."
	}
	if report.Verdict == Replays {
		advice = strings.TrimSpace(repeatsAfterRestart + " " + advice)
	}
	return "transport.Policy{" + strings.Join(fields, ", ") + "}", advice
}

func rulesCode(seen *recording, given Given) []string {
	var rules []string
	if seen.stream.inLines {
		mediaType, _, _ := strings.Cut(seen.header.Get("Content-Type"), ";")
		rules = append(rules, fmt.Sprintf("MediaType: %q", strings.TrimSpace(mediaType)))
	}
	if given.CursorJSON != "" {
		path := strings.ReplaceAll(fmt.Sprintf("%q", given.CursorJSON), ".", `", "`)
		rules = append(rules, "Cursor: protocol.JSONCursor("+path+")")
	}
	if given.CursorParam != "" {
		rules = append(rules, fmt.Sprintf("Resume: protocol.ResumeQuery(%q)", given.CursorParam))
	}
	if seen.policy.Rules.Resend {
		rules = append(rules, "Resend: true")
	}
	switch {
	case seen.ending != closed:
	case seen.lastIsDone:
		rules = append(rules, `Terminal: protocol.TerminalData("[DONE]")`)
	case seen.lastTypeStandsOut():
		rules = append(rules, fmt.Sprintf("Terminal: protocol.TerminalTypes(%q)", seen.lastType))
	}
	return rules
}
