// Openai reads a background response with openai-go while its connection drops.
// The one line that mentions Stitch is the client's.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/stitch/stitch/interop/internal/standin"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	script := standin.Responses(true, "A stitch", " in time", " saves nine.")
	script.TLS = true
	script.Faults = []ssetest.Fault{{Cut: ssetest.Destroy, At: 350}}
	server := ssetest.NewServer(script)
	defer server.Close()

	client := openai.NewClient(
		option.WithBaseURL(server.URL+"/v1"), option.WithAPIKey("unused"),
		option.WithHTTPClient(transport.Wrap(server.Client(), transport.Policy{})),
	)
	stream := client.Responses.NewStreaming(context.Background(), responses.ResponseNewParams{
		Model:      "any",
		Input:      responses.ResponseNewParamsInputUnion{OfString: openai.String("Tell me a proverb.")},
		Background: openai.Bool(true), // only a background response can be resumed
	})
	for stream.Next() {
		fmt.Print(stream.Current().Delta)
	}
	fmt.Println()
	for _, r := range server.Requests() {
		fmt.Println("the server saw", r.Method, r.URL)
	}
	return errors.Join(stream.Err(), stream.Close())
}
