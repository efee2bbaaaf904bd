package protocol

import "net/http"

// OpenAIAudio is OpenAI's streamed transcription and speech: POST
// …/audio/transcriptions and …/audio/speech. It cannot resume, and is complete at
// transcript.text.done, speech.audio.done, [DONE] or an error.
func OpenAIAudio() Protocol {
	ends := named("type", "transcript.text.done", "speech.audio.done", "error")
	rules := &Rules{
		Name:  "openai-audio",
		Delay: promptly,
		Recognize: func(e Event) bool {
			return startsWith(typeOf(e, "type"), "transcript.text.", "speech.audio.")
		},
		Terminal: func(e Event) bool { return ends(e) || isDoneOrError(e) },
	}
	return func(r *http.Request) *Rules {
		if !posts(r, "/audio/transcriptions", "/audio/speech") {
			return nil
		}
		return rules
	}
}
