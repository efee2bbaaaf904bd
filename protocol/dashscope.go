package protocol

import (
	"net/http"
	"strings"
)

// DashScope is the own API of Alibaba's Model Studio, POST …/aigc/…/generation. It
// cannot resume. An answer is complete at an error, or at a close after the
// finish_reason of every choice that the request asked for.
func DashScope() Protocol {
	fails := ofType("error")
	ends := anyOf(fails, isDone)
	return func(r *http.Request) *Rules {
		if !posts(r, "/generation") || !strings.Contains(r.URL.Path, "/aigc/") {
			return nil
		}
		rules := dashScopeChoices.rules("dashscope", isDashScopeResult, r)
		rules.Failed, rules.Terminal = fails, ends
		return rules
	}
}

var dashScopeChoices = choiceFormat{
	list: func(data []byte) []byte {
		output := member(data, "output")
		if choices := member(output, "choices"); present(choices) {
			return choices
		}
		return output // the result format "text" has one answer
	},
	reason:  "finish_reason",
	hasText: func(choice []byte) bool { return hasText(choice, "text") || addsToMessage(member(choice, "message")) },
	gaveUp:  namesFailure,
	wanted:  func(body []byte) int { return atMost(member(body, "parameters", "n"), mostChoices) },
	onlyEnd: true,
}

func isDashScopeResult(e Event) bool {
	return hasAny(e.Data, "request_id") && hasAny(member(e.Data, "output"), "choices", "finish_reason")
}
