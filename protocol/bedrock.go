package protocol

import (
	"encoding/base64"
	"net/http"

	"github.com/stitch/stitch/internal/frame"
)

// Bedrock is Amazon Bedrock's two streaming calls, whose answers are binary frames.
// Neither can resume, so an answer that ends early, or inside a frame, is partial.
// An exception ends either of them.
//
// POST …/converse-stream may end at messageStop, and is over once its metadata has
// come too. POST …/invoke-with-response-stream is over at the chunk to which Bedrock
// adds its metrics, and may end where the model's own API says that it has stopped,
// or after a first chunk that a guardrail has replaced. The last chunks of Claude, Nova, Titan, Llama,
// Mistral, DeepSeek, Cohere and models with OpenAI's format are known. For any other
// model, a clean cut between two frames passes for the end.
//
// A request that is signed by SigV4 holds for one host and path. So it works through
// the transport, but not through a proxy or relay at another host, unless a handler
// behind that signs for itself. A gateway that checks signatures refuses a relay's
// resume, unless Policy.Prepare signs it. And since each of the SDK's retries has a new
// signature, a relay that tells owners by Authorization starts a new run for each.
// A Bedrock API key has none of these limits.
func Bedrock() Protocol {
	return func(r *http.Request) *Rules {
		switch {
		case posts(r, "/converse-stream"):
			c := new(conversation)
			return &Rules{Name: "bedrock", MediaType: frame.FramesType, Terminal: c.isOver, MayEnd: c.hasStopped, Failed: isException}
		case posts(r, "/invoke-with-response-stream"):
			i := &invocation{request: r}
			return &Rules{
				Name: "bedrock", MediaType: frame.FramesType,
				Terminal: i.isOver, MayEnd: i.mayEnd, Reopens: i.reopens, ConfirmEnd: i.confirmsEnd, Failed: i.failed,
			}
		}
		return nil
	}
}

func isException(e Event) bool {
	return string(e.Type) == "exception" || string(e.Type) == "error"
}

// A conversation is an answer of converse-stream. Its last two frames may come in either order.
type conversation struct{ stopped, measured bool }

func (c *conversation) isOver(e Event) bool {
	c.stopped = c.stopped || string(e.Type) == "messageStop"
	c.measured = c.measured || string(e.Type) == "metadata"
	return (c.stopped && c.measured) || isException(e)
}

func (c *conversation) hasStopped(Event) bool { return c.stopped }

// An invocation is an answer of invoke-with-response-stream. Each of its chunks
// holds an event of the model's own API, in base64.
type invocation struct {
	request *http.Request
	model   *Rules // chosen by the first chunk
	chunk   Event  // the latest, which isOver decodes for the rules that are asked after it
	midway  bool   // the latest is known to be a delta, and was not decoded
	stopped bool   // the model has said that it may stop
	// blocked says that the only chunk so far is a guardrail's, which gives no reason to stop.
	// Later chunks show nothing by that mark: a guardrail that masks words puts it on each.
	blocked bool
}

const bedrockMetrics = "amazon-bedrock-invocationMetrics"

// claudesDelta opens nearly every chunk of Claude's. Its event's 30 bytes end where a group of base64 does.
var claudesDelta = `{"bytes":"` + base64.StdEncoding.EncodeToString([]byte(`{"type":"content_block_delta",`))

func (i *invocation) isOver(e Event) bool {
	if i.midway = i.model != nil && !i.stopped && !i.blocked && startsWith(e.Data, claudesDelta); i.midway {
		return false
	}
	// What cannot be decoded is the SDK's to report.
	i.chunk.Data, _ = base64.StdEncoding.AppendDecode(i.chunk.Data[:0], text(member(e.Data, "bytes")))
	var v [2][]byte
	members(i.chunk.Data, []string{"type", bedrockMetrics}, v[:])
	i.chunk.Type = text(v[0])
	i.blocked = i.model == nil && string(text(member(i.chunk.Data, "amazon-bedrock-guardrailAction"))) == "INTERVENED"
	if i.model == nil {
		i.model = modelRules(i.chunk, i.request)
	}
	return isException(e) || v[1] != nil || (i.model.Terminal != nil && i.model.Terminal(i.chunk))
}

func (i *invocation) mayEnd(Event) bool {
	i.stopped = !i.midway && i.model != nil && i.model.MayEnd(i.chunk)
	return i.stopped || i.blocked
}

func (i *invocation) confirmsEnd() bool {
	return i.model.ConfirmEnd == nil || i.blocked || i.model.ConfirmEnd()
}

func (i *invocation) failed(e Event) bool {
	return isException(e) || (i.model != nil && i.model.Failed != nil && i.model.Failed(i.chunk))
}

func (i *invocation) reopens(e Event) bool {
	if !i.stopped {
		return !i.mayEnd(e) // the guardrail's chunk was not the only one
	}
	return i.model.Reopens != nil && i.model.Reopens(i.chunk)
}

// modelRules returns the rules for the chunks of the model that sent first.
func modelRules(first Event, r *http.Request) *Rules {
	switch {
	case isMessageEvent(first):
		return messageRules()
	case isCompletionChunk(first) && !mayHold(first.Data, `"stop_reason"`):
		return openAIChoices.rules("", nil, r)
	case hasAny(first.Data, "completion", "generation", "outputText", "outputs", "choices", "is_finished", "messageStart", "contentBlockDelta"):
		return &Rules{MayEnd: givesReasonToStop}
	}
	// Nobody knows this model's last chunk, so only half a frame or a broken connection shows a cut.
	return &Rules{MayEnd: func(Event) bool { return true }}
}

// givesReasonToStop knows the last chunks of Llama, Titan, Nova, Mistral, DeepSeek, Cohere and Claude's text completions.
func givesReasonToStop(e Event) (stops bool) {
	entries(e.Data, '{', func(key, value []byte) {
		switch string(key) {
		case "stop_reason", "finish_reason", "completionReason":
			stops = stops || isFinishReason(value)
		case "is_finished":
			stops = stops || string(value) == "true"
		case "messageStop":
			stops = true
		case "outputs", "choices":
			entries(value, '[', func(_, output []byte) {
				stops = stops || isFinishReason(member(output, "stop_reason")) || isFinishReason(member(output, "finish_reason"))
			})
		}
	})
	return stops
}
