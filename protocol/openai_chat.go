package protocol

import "net/http"

// OpenAIChat is the Chat Completions API, POST …/chat/completions, of OpenAI and
// of compatible servers, also as a model's …:streamRawPredict on Vertex. It cannot
// resume, so a stream that ends early is partial.
//
// An answer is complete at [DONE] or an error. Since some servers send no [DONE],
// it is also complete at a close after the finish_reason of every choice that the
// request asked for. Text that follows a reason takes it back, and "null" is none.
//
// A reason that names a failure, such as "abort" or "network_error", makes the answer
// partial: the caller gets an error in place of [DONE], at which SDKs stop reading.
//
// A server that puts no blank line between its chunks is followed line by line.
//
// Limits, for a server that sends no [DONE]:
//
//   - If it ignores n, or puts "stop" on every chunk of text, its whole answer is
//     reported as partial.
//   - If the request's body cannot be had again, as behind [net/http/httputil.ReverseProxy],
//     n is not known. A close is then the end once all choices that have begun have finished.
func OpenAIChat() Protocol {
	hasContent := openAIChoices.hasContent
	return func(r *http.Request) *Rules {
		if !posts(r, "/chat/completions", vertexModel) {
			return nil
		}
		rules := openAIChoices.rules("openai-chat", isChatChunk, r)
		rules.Content = hasContent
		return rules
	}
}

// OpenAICompletions is the older Completions API, POST …/completions. It ends as
// [OpenAIChat] does.
func OpenAICompletions() Protocol {
	return func(r *http.Request) *Rules {
		if !posts(r, "/completions") || posts(r, "/chat/completions") {
			return nil
		}
		return openAIChoices.rules("openai-completions", isCompletionChunk, r)
	}
}

var openAIChoices = choiceFormat{
	list:    listAt("choices"),
	reason:  "finish_reason",
	hasText: func(choice []byte) bool { return hasText(choice, "text") || addsToMessage(member(choice, "delta")) },
	gaveUp:  namesFailure,
	wanted:  wantedChoices,
}

// addsToMessage leaves out the role and a gateway's own members, which may come after the end too.
func addsToMessage(delta []byte) bool {
	return hasText(delta, "content", "reasoning", "reasoning_content", "refusal", "tool_calls", "function_call", "audio")
}

// isChatChunk takes even a bare, empty list of choices. At …/completions, that may be a search with no result.
func isChatChunk(e Event) bool {
	return string(member(e.Data, "choices")) == "[]" || isCompletionChunk(e)
}

func isCompletionChunk(e Event) bool {
	switch string(text(member(e.Data, "object"))) {
	case "chat.completion.chunk", "text_completion":
		return true
	}
	// Compatible servers leave out the object, and Azure opens with no choice at all.
	found := false
	isList := entries(member(e.Data, "choices"), '[', func(_, choice []byte) {
		found = found || hasAny(choice, "delta", "finish_reason") || (hasAny(choice, "text") && hasAny(choice, "index"))
	})
	return found || (isList && hasAny(e.Data, "prompt_filter_results", "prompt_annotations", "model"))
}

// wantedChoices is n for each prompt. The Completions API takes a list of prompts,
// where a list of numbers is the tokens of one.
func wantedChoices(body []byte) int {
	var v [2][]byte
	members(body, []string{"n", "prompt"}, v[:])
	prompts := 0
	entries(v[1], '[', func(_, prompt []byte) {
		if startsWith(prompt, `"`, "[") {
			prompts++
		}
	})
	return min(max(atMost(v[0], mostChoices), 1)*max(prompts, 1), mostChoices)
}
