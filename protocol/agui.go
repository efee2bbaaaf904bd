package protocol

import "net/http"

// AGUI is the Agent–User Interaction protocol: a POST at any path, whose stream
// opens with RUN_STARTED. It cannot resume. It is complete at a close after
// RUN_FINISHED or RUN_ERROR, unless another run has started since, or at [DONE].
func AGUI() Protocol {
	startsRun := TerminalJSON("type", "RUN_STARTED")
	rules := &Rules{
		Name:    "ag-ui",
		AnyPath: true,
		Recognize: func(e Event) bool {
			return startsRun(e) && hasAny(e.Data, "threadId") && hasAny(e.Data, "runId")
		},
		Terminal: isDone,
		MayEnd:   TerminalJSON("type", "RUN_FINISHED", "RUN_ERROR"),
		Failed:   TerminalJSON("type", "RUN_ERROR"),
		Reopens:  startsRun,
	}
	return func(r *http.Request) *Rules {
		if r.Method != http.MethodPost {
			return nil
		}
		return rules
	}
}
