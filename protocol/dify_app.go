package protocol

import "net/http"

// DifyApp is the API of a published Dify app: POST …/chat-messages,
// …/completion-messages, …/workflows/run and …/workflows/{id}/run. It cannot resume.
//
// An answer is complete at an error, or at a close after message_end,
// workflow_finished or workflow_paused. None of the three is certain to be last:
// their order differs between versions, and speech may follow them.
func DifyApp() Protocol {
	fails := TerminalJSON("event", "error")
	rules := &Rules{
		Name:      "dify-app",
		Recognize: isDifyAppEvent,
		Heartbeat: named("event", "ping"),
		Terminal:  fails,
		Failed:    anyOf(fails, failsWorkflow),
		MayEnd:    TerminalJSON("event", "message_end", "workflow_finished", "workflow_paused", "tts_message_end"),
		Reopens:   TerminalJSON("event", "tts_message", "message", "agent_message", "text_chunk", "workflow_started", "node_started"),
	}
	return func(r *http.Request) *Rules {
		if !posts(r, "/chat-messages", "/completion-messages", "/workflows/run") && !postsTo(r, "/workflows", "/run") {
			return nil
		}
		return rules
	}
}

func failsWorkflow(e Event) bool {
	return string(text(member(e.Data, "event"))) == "workflow_finished" && string(text(member(e.Data, "data", "status"))) == "failed"
}

func isDifyAppEvent(e Event) bool {
	switch string(text(member(e.Data, "event"))) {
	case "message", "agent_message":
		return hasAny(e.Data, "answer")
	case "workflow_started", "node_started", "text_chunk", "agent_thought", "message_file", "message_replace", "tts_message":
		return hasAny(e.Data, "task_id", "workflow_run_id")
	}
	return false
}
