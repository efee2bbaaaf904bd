package protocol

import (
	"encoding/json"
	"net/http"

	"github.com/stitch/stitch/internal/request"
)

// vertexModel ends the path at which Vertex serves other makers' models, each with its own API's events.
const vertexModel = ":streamRawPredict"

// Anthropic is the Messages API, POST …/v1/messages, also as Claude's
// …:streamRawPredict on Vertex. It cannot resume, so a stream that ends before
// message_stop or an error event is partial. Since some gateways send no
// message_stop, a close after the stop_reason is an end too.
//
// The older POST …/v1/complete is complete at its stop_reason, or an error event.
func Anthropic() Protocol {
	complete := &Rules{
		Name: "anthropic", Heartbeat: isPing,
		Recognize: isTextCompletion, Terminal: anyOf(endsTextCompletion, failsMessage), Failed: failsMessage,
	}
	return func(r *http.Request) *Rules {
		if posts(r, "/v1/complete") {
			return complete
		}
		if !posts(r, "/v1/messages", vertexModel) {
			return nil
		}
		rules := messageRules()
		if posts(r, vertexModel) || !isForAnthropic(r) {
			rules.Recognize = isMessageEvent
		}
		return rules
	}
}

func messageRules() *Rules {
	return &Rules{
		Name: "anthropic", Heartbeat: isPing, Content: addsToClaudesMessage,
		Terminal: endsMessage, Failed: failsMessage, MayEnd: givesStopReason, Reopens: continuesMessage,
	}
}

var (
	endsMessage      = named("type", "message_stop", "error")
	failsMessage     = named("type", "error")
	continuesMessage = named("type", "message_start", "content_block_start", "content_block_delta")
	isPing           = named("type", "ping")
)

func givesStopReason(e Event) bool {
	return string(typeOf(e, "type")) == "message_delta" && len(text(member(e.Data, "delta", "stop_reason"))) > 0 && json.Valid(e.Data)
}

// addsToClaudesMessage leaves out the empty block that opens a text or a thought.
func addsToClaudesMessage(e Event) bool {
	switch string(typeOf(e, "type")) {
	case "message_start", "ping":
		return false
	case "content_block_start":
		block := member(e.Data, "content_block")
		return !oneOf(text(member(block, "type")), []string{"text", "thinking"}) || hasText(block, "text", "thinking")
	}
	return true
}

func isTextCompletion(e Event) bool {
	return hasAny(e.Data, "completion") && hasAny(e.Data, "stop_reason")
}

func endsTextCompletion(e Event) bool {
	return isFinishReason(member(e.Data, "stop_reason")) && json.Valid(e.Data)
}

func isForAnthropic(r *http.Request) bool { return request.Get(r.Header, "Anthropic-Version") != "" }

func isMessageEvent(e Event) bool {
	switch string(typeOf(e, "type")) {
	case "message_start":
		// Other chat services have an event of this name.
		return hasAny(e.Data, "message") || (hasOwnType(e) && string(text(member(e.Data, "type"))) == "message_start")
	case "content_block_start", "content_block_delta", "content_block_stop", "message_stop":
		return true
	}
	return false
}
