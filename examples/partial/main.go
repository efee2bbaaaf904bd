// Partial keeps what arrived of a chat completion that cannot be resumed, and
// marks it as partial. Without Stitch the same answer passes for a whole one.
package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

type answer struct {
	Text    string
	Partial bool
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server := chatServer()
	defer server.Close()

	plain, err := ask(http.DefaultClient, server.URL)
	if err != nil {
		return err
	}
	stitched, err := ask(transport.Wrap(nil, transport.Policy{}), server.URL)
	if err != nil {
		return err
	}
	fmt.Printf("plain client: %+v\nwith Stitch:  %+v\n", plain, stitched)
	return nil
}

func ask(client *http.Client, base string) (answer, error) {
	var a answer
	resp, err := client.Post(base+"/v1/chat/completions", "application/json", strings.NewReader(`{"stream":true}`))
	if err != nil {
		return a, err
	}
	defer resp.Body.Close()

	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		data, ok := strings.CutPrefix(lines.Text(), "data: ")
		if !ok || data == "[DONE]" {
			continue
		}
		var chunk struct {
			Choices []struct{ Delta struct{ Content string } }
		}
		if err := json.Unmarshal([]byte(data), &chunk); err != nil {
			return a, err
		}
		for _, choice := range chunk.Choices {
			a.Text += choice.Delta.Content
		}
	}
	// What came before a *transport.Error is whole events, in order.
	if _, partial := errors.AsType[*transport.Error](lines.Err()); partial {
		a.Partial = true
		return a, nil
	}
	return a, lines.Err()
}

// chatServer closes cleanly in the middle of its answer.
func chatServer() *ssetest.Server {
	return ssetest.NewServer(ssetest.Script{Events: []ssetest.Event{
		{Data: `{"choices":[{"delta":{"content":"It is safe to"}}]}`},
		{Data: `{"choices":[{"delta":{"content":" delete"}}]}`},
	}})
}
