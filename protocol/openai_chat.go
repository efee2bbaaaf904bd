package protocol

import "net/http"

// OpenAIChat is the Chat Completions API, POST …/chat/completions, of OpenAI and
// of compatible servers, also as a model's …:streamRawPredict on Vertex. It cannot
// resume, so a stream that ends early is partial.
//
// An answer is complete at [DONE] or an error. Since some servers send no [DONE],
// it is also complete at a close after the finish_reason of every choice that the
// request asked for. A finish_reason of "abort" or "error", as vLLM sends, makes it
// partial: the caller gets an error in place of [DONE], at which SDKs stop reading.
func OpenAIChat() Protocol {
	return func(r *http.Request) *Rules {
		if !posts(r, "/chat/completions", vertexModel) {
			return nil
		}
		return completionRules("openai-chat", isChatChunk, r)
	}
}

// OpenAICompletions is the older Completions API, POST …/completions. It ends as
// [OpenAIChat] does.
func OpenAICompletions() Protocol {
	return func(r *http.Request) *Rules {
		if !posts(r, "/completions") || posts(r, "/chat/completions") {
			return nil
		}
		return completionRules("openai-completions", isCompletionChunk, r)
	}
}

var openAIChoices = choiceFormat{list: "choices", reason: "finish_reason", failures: []string{"abort", "error"}, wanted: wantedChoices}

func completionRules(name string, recognize func(Event) bool, r *http.Request) *Rules {
	c := &choices{format: &openAIChoices, request: r}
	return &Rules{
		Name:      name,
		Delay:     promptly,
		Recognize: recognize,
		Terminal:  isDoneOrError,
		FalseEnd:  c.hidesFailure,
		MayEnd:    c.mayEnd,
		Reopens:   c.reopens,
	}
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
