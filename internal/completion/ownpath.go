package completion

import (
	"bytes"
	"net/http"
	"net/url"

	"github.com/stitch/stitch/internal/outline"
	"github.com/stitch/stitch/protocol"
)

// copiedAPIs are those that gateways and other vendors serve at paths of their own.
var copiedAPIs = []struct {
	name     string
	opening  string // the type of its first event, or else a member that this has
	path     string // where protocol expects it
	protocol protocol.Protocol
}{
	// Chat ends as Completions does, which does not take a bare list of choices for evidence.
	{"openai-chat", "choices", "/completions", protocol.OpenAICompletions()},
	{"openai-responses", "response.created", "/responses", protocol.OpenAIResponses()},
	{"anthropic", "message_start", "/v1/messages", protocol.Anthropic()},
	{"cohere", "message-start", "/v2/chat", protocol.Cohere()},
}

// atOwnPath returns the rules of the known API that opens with first, if req is a call
// of that API at some other path. Otherwise it returns nil.
//
// The event alone is not enough: an application may pass a model's chunks on, and leave
// the last one out. A POST whose JSON has "stream": true is a call of the API itself.
func atOwnPath(req *http.Request, first protocol.Event) *protocol.Rules {
	for _, api := range copiedAPIs {
		if string(first.Type) != api.opening && !bytes.Contains(first.Data, []byte(api.opening+`"`)) {
			continue
		}
		usual := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: api.path}, Body: req.Body, GetBody: req.GetBody}
		if rules := *api.protocol(usual); rules.Recognize(first) && asksForStream(req) {
			// Nothing says where the rest could be asked for.
			rules.Name, rules.Cursor, rules.Resume, rules.Verify = api.name, nil, nil, nil
			return &rules
		}
	}
	return nil
}

func asksForStream(req *http.Request) bool {
	body, err := req.GetBody()
	if err != nil {
		return false
	}
	defer body.Close()
	return outline.AsksForStream(outline.Of(body))
}
