package protocol

import "time"

// promptly is the first wait for a stream that someone is watching as it is written.
const promptly = 500 * time.Millisecond

// All returns the protocols that are safe to turn on for a whole program: all
// but [Ntfy], [Query] and [EventSource]. Each call returns a new slice.
func All() []Protocol {
	return []Protocol{
		MCP(),
		OpenAIResponses(),
		OpenAIChat(),
		OpenAICompletions(),
		OpenAIAssistants(),
		OpenAIAudio(),
		OpenAIImages(),
		OpenAISessions(),
		Anthropic(),
		AnthropicSessions(),
		Gemini(),
		GeminiGenerateContent(),
		LangGraph(),
		Dify(),
		DifyApp(),
		Mercure(),
		PocketBase(),
		Ollama(),
		Cohere(),
		Bedrock(),
		// These have no fixed path, so the others are asked first.
		A2A(),
		AGUI(),
		AISDK(),
	}
}
