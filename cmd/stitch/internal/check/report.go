package check

import (
	"fmt"
	"strings"
	"time"
)

// A Verdict says how an endpoint resumes.
type Verdict string

// The verdicts, as JSON spells them.
const (
	Exact    Verdict = "exact"
	Replays  Verdict = "replays"
	Loses    Verdict = "loses"
	NoCursor Verdict = "no-cursor"
	Unknown  Verdict = "unknown"
)

var verdictText = map[Verdict]string{
	Exact:    "resumes exactly",
	Replays:  "replays, and Stitch removes the repeats while it runs",
	Loses:    "ignores the cursor and loses events",
	NoCursor: "has no cursor",
	Unknown:  "could not tell",
}

// A Report is what stitch check prints. With no stream, it has only a verdict and a reason.
type Report struct {
	Verdict     Verdict `json:"verdict"`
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

func describe(seen *recording) Report {
	r := Report{
		Protocol:   seen.stream.Protocol(),
		Events:     seen.events,
		Heartbeats: len(seen.heartbeats),
		Ending:     seen.ending,
		WatchedMS:  seen.watched.Milliseconds(),
	}
	if seen.retry != nil {
		r.RetryMS = new(seen.retry.Milliseconds())
	}
	if gaps := len(seen.heartbeats) - 1; gaps > 0 {
		span := seen.heartbeats[gaps].Sub(seen.heartbeats[0])
		r.HeartbeatMS = new(span.Milliseconds() / int64(gaps))
	}
	if seen.lastIsDone {
		r.lastEvent = ", after [DONE]"
	} else if seen.lastType != "" {
		r.lastEvent = fmt.Sprintf(", after an event of type %q", seen.lastType)
	}
	return r
}

// String returns the report as lines for a person to read.
func (r Report) String() string {
	var lines []string
	add := func(label, text string) {
		if text != "" {
			lines = append(lines, fmt.Sprintf("%-12s%s", label+":", text))
		}
	}
	add("Verdict", verdictText[r.Verdict])
	add("Why", r.Reason)
	if r.Ending != "" {
		add("Protocol", r.Protocol)
		add("Events", fmt.Sprint(r.Events, " in ", milliseconds(r.WatchedMS)))
		add("Retry", r.retryText())
		add("Heartbeats", r.heartbeatText())
		add("Ends", r.endingText())
		add("Policy", r.Policy)
		add("Advice", r.Advice)
	}
	return strings.Join(lines, "\n")
}

func (r Report) retryText() string {
	if r.RetryMS == nil {
		return "not set"
	}
	return milliseconds(*r.RetryMS)
}

func (r Report) heartbeatText() string {
	if r.HeartbeatMS == nil {
		return fmt.Sprintf("%d seen", r.Heartbeats)
	}
	return fmt.Sprintf("%d seen, every %s", r.Heartbeats, milliseconds(*r.HeartbeatMS))
}

func (r Report) endingText() string {
	switch r.Ending {
	case closed:
		return "with a close" + r.lastEvent
	case dropped:
		return "with a drop"
	}
	return "not while it was watched"
}

func milliseconds(n int64) string { return (time.Duration(n) * time.Millisecond).String() }
