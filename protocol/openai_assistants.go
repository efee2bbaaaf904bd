package protocol

import "net/http"

// OpenAIAssistants is a run of OpenAI's Assistants API: POST …/threads/runs,
// …/threads/{id}/runs and …/submit_tool_outputs. It cannot resume.
//
// A run is complete at its error event, or at done, whose data is [DONE]. Since some
// compatible servers send no done, it is also complete at a close after the run has stopped.
func OpenAIAssistants() Protocol {
	fails := anyOf(ofType("error"), carriesError)
	rules := &Rules{
		Name:      "openai-assistants",
		Recognize: isAssistantEvent,
		Terminal:  anyOf(fails, isDone),
		Failed:    anyOf(fails, ofType("thread.run.failed")),
		MayEnd: ofType("thread.run.completed", "thread.run.requires_action", "thread.run.incomplete",
			"thread.run.failed", "thread.run.cancelled", "thread.run.expired"),
		// A gateway that runs the tools itself goes on after requires_action.
		Reopens: TerminalTypes("thread.run.queued", "thread.run.in_progress", "thread.message.delta"),
	}
	return func(r *http.Request) *Rules {
		if !posts(r, "/threads/runs", "/submit_tool_outputs") && !postsTo(r, "/threads", "/runs") {
			return nil
		}
		return rules
	}
}

func isAssistantEvent(e Event) bool {
	object := text(member(e.Data, "object"))
	return startsWith(e.Type, "thread.run.", "thread.message.delta") ||
		(startsWith(e.Type, "thread.") && startsWith(object, "thread"))
}
