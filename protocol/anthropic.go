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
func Anthropic() Protocol {
	return func(r *http.Request) *Rules {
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
		Name: "anthropic", Delay: promptly, Terminal: endsMessage, MayEnd: givesStopReason, Reopens: continuesMessage, Heartbeat: isPing,
	}
}

var (
	endsMessage      = named("type", "message_stop", "error")
	continuesMessage = named("type", "message_start", "content_block_start", "content_block_delta")
	isPing           = named("type", "ping")
)

func givesStopReason(e Event) bool {
	return string(typeOf(e, "type")) == "message_delta" && len(text(member(e.Data, "delta", "stop_reason"))) > 0 && json.Valid(e.Data)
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
