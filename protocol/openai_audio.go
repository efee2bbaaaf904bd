package protocol

import (
	"net/http"

	"github.com/stitch/stitch/transport"
)

// OpenAIAudio is OpenAI's streamed transcription and speech: POST
// …/audio/transcriptions and …/audio/speech. It cannot resume, and is complete at
// transcript.text.done, speech.audio.done, [DONE] or an error.
func OpenAIAudio() transport.Protocol {
	ends := named("type", "transcript.text.done", "speech.audio.done", "error")
	rules := &transport.Rules{
		Name:  "openai-audio",
		Delay: promptly,
		Recognize: func(e transport.Event) bool {
			return startsWith(typeOf(e, "type"), "transcript.text.", "speech.audio.")
		},
		Terminal: func(e transport.Event) bool { return ends(e) || isDoneOrError(e) },
	}
	return func(r *http.Request) *transport.Rules {
		if !posts(r, "/audio/transcriptions", "/audio/speech") {
			return nil
		}
		return rules
	}
}
