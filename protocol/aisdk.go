package protocol

import "net/http"

// AISDK is the UI message stream of Vercel's AI SDK: any request whose response has
// the header x-vercel-ai-ui-message-stream: v1. It is complete at [DONE], or at a
// close after a finish, abort or error part that no text, reasoning or tool part has
// followed. A data-* part takes no end back: servers send usage or a title last. A handler
// that writes [DONE] inside an open text or tool part has finished, as far as anyone can tell.
//
// Its events have no ids, so it resumes only if the server or a relay adds them.
func AISDK() Protocol {
	rules := &Rules{
		Name:            "ai-sdk",
		AnyPath:         true,
		RecognizeHeader: func(h http.Header) bool { return h.Get("X-Vercel-Ai-Ui-Message-Stream") == "v1" },
		Terminal:        isDone,
		MayEnd:          TerminalJSON("type", "finish", "abort", "error"),
		Failed:          anyOf(TerminalJSON("type", "error"), TerminalJSON("finishReason", "error")),
		Reopens: TerminalJSON("type", "start", "start-step", "text-start", "text-delta",
			"reasoning-start", "reasoning-delta", "tool-input-start", "tool-input-delta", "tool-input-available", "tool-input-error",
			"tool-approval-request", "tool-approval-response", "tool-output-available", "tool-output-error", "tool-output-denied"),
	}
	return func(*http.Request) *Rules { return rules }
}
