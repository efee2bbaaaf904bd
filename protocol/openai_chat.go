package protocol

import (
	"bytes"
	"encoding/json"
	"net/http"

	"github.com/stitch/stitch/transport"
)

// OpenAIChat is the Chat Completions API, POST …/chat/completions, of OpenAI
// and of compatible servers. It cannot resume, so a stream that ends early is
// reported as partial. A close after the finish_reason is complete even without [DONE].
func OpenAIChat() transport.Protocol {
	return func(r *http.Request) *transport.Rules {
		if !posts(r, "/chat/completions") {
			return nil
		}
		return &transport.Rules{Name: "openai-chat", Delay: promptly, Terminal: endsChat, MayEnd: new(choices).finished}
	}
}

func endsChat(e transport.Event) bool {
	// Nearly every chunk is spared a second reading: the name would have to be there, or an escape.
	mayFail := bytes.Contains(e.Data, []byte(`error"`)) || bytes.Contains(e.Data, []byte(`\u`))
	return isDone(e) || (mayFail && present(member(e.Data, "error")) && json.Valid(e.Data))
}

// mostChoices is the API's limit on n.
const mostChoices = 128

// choices follows a completion's choices, which finish one by one.
type choices struct {
	open      [mostChoices]bool
	anyClosed bool
}

func (c *choices) finished(e transport.Event) bool {
	before := *c
	entries(member(e.Data, "choices"), '[', func(_, choice []byte) {
		var v [2][]byte
		members(choice, []string{"index", "finish_reason"}, v[:])
		index := 0
		for _, digit := range digits(v[0]) {
			index = (index*10 + int(digit-'0')) % mostChoices
		}
		closes := len(text(v[1])) > 0
		c.open[index], c.anyClosed = !closes, c.anyClosed || closes
	})
	if c.anyClosed && !json.Valid(e.Data) {
		*c = before
		return false
	}
	return c.anyClosed && c.open == [mostChoices]bool{}
}
