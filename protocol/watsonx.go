package protocol

import (
	"bytes"
	"net/http"
)

// Watsonx is IBM's text generation: POST …/text/generation_stream, and the older
// …/generation/text_stream. It cannot resume. An answer is complete at an error event,
// or at a close after a stop_reason other than not_finished, error and cancelled.
func Watsonx() Protocol {
	fails := ofType("error")
	ends := anyOf(fails, isDone)
	return func(r *http.Request) *Rules {
		if !posts(r, "/text/generation_stream", "/generation/text_stream") {
			return nil
		}
		rules := watsonxResults.rules("watsonx", isWatsonxResult, r)
		rules.Failed, rules.Terminal = fails, ends
		return rules
	}
}

var watsonxResults = choiceFormat{
	list:    listAt("results"),
	reason:  "stop_reason",
	hasText: func(result []byte) bool { return hasText(result, "generated_text") },
	gaveUp:  func(reason []byte) bool { return namesFailure(reason) || bytes.EqualFold(reason, []byte("cancelled")) },
	wanted:  func([]byte) int { return 1 },
	onlyEnd: true,
}

func isWatsonxResult(e Event) (found bool) {
	watsonxResults.each(member(e.Data, "results"), func(_ []byte, _ int, reason []byte) { found = found || reason != nil })
	return found
}
