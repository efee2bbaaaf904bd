package protocol

import "net/http"

// OpenAIAudio is OpenAI's streamed transcription and speech: POST
// …/audio/transcriptions and …/audio/speech. It cannot resume, and is complete at
// transcript.text.done, speech.audio.done, [DONE] or an error.
func OpenAIAudio() Protocol {
	ends := named("type", "transcript.text.done", "speech.audio.done")
	rules := &Rules{
		Name: "openai-audio",
		Recognize: func(e Event) bool {
			return startsWith(typeOf(e, "type"), "transcript.text.", "speech.audio.")
		},
		Terminal: anyOf(ends, isOpenAIError, isDone),
		Failed:   isOpenAIError,
	}
	return func(r *http.Request) *Rules {
		if !posts(r, "/audio/transcriptions", "/audio/speech") {
			return nil
		}
		return rules
	}
}
