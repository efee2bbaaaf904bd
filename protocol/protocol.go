// Package protocol tells a transport how well-known APIs resume and end their streams.
//
//	client := transport.Wrap(nil, transport.Policy{Protocols: protocol.All()})
//
// Protocols go by a request's method, path and headers, never its host, so they
// also serve gateways and compatible servers. For an API of your own, build its
// [transport.Rules] from [JSONCursor], [ResumeQuery] and the Terminal functions.
package protocol

import (
	"time"

	"github.com/stitch/stitch/transport"
)

// promptly is the first wait for a stream that someone is watching as it is written.
const promptly = 500 * time.Millisecond

// All returns the protocols that can be told from the request alone: all but
// [Ntfy], [Query] and [EventSource].
func All() []transport.Protocol {
	return []transport.Protocol{
		MCP(), OpenAIResponses(), OpenAIChat(), Anthropic(), Gemini(), LangGraph(), Dify(), Mercure(),
	}
}
