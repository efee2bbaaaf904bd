package protocol

// All returns the built-in protocols: all but [Ntfy], [DockerEvents], [Query] and
// [EventSource]. The transport and the relay have them already, so list them only to put
// them ahead of rules of your own. Each call returns a new slice.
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
		WorkersAI(),
		DashScope(),
		Watsonx(),
		Replicate(),
		// These have no fixed path, so the others are asked first.
		A2A(),
		AGUI(),
		AISDK(),
	}
}
