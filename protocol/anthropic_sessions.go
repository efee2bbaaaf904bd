package protocol

import "net/http"

// AnthropicSessions is the live events of an Anthropic agent session: a GET, with
// an Anthropic-Version header, of …/v1/sessions/{id}/events/stream or of
// …/threads/{id}/stream. It is never reconnected, because the SDK reads the
// session's history again after each drop that it sees, and would otherwise miss
// the tool calls of the gap.
func AnthropicSessions() Protocol {
	rules := &Rules{
		Name:      "anthropic-sessions",
		Heartbeat: isPing,
		Resume:    refuse("a session's events are live only; list them to catch up, and stream again"),
	}
	return func(r *http.Request) *Rules {
		streams := gets(r, "/v1/sessions", "/events/stream") || gets(r, "/threads", "/stream")
		if !streams || !isForAnthropic(r) {
			return nil
		}
		return rules
	}
}
