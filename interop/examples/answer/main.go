// Answer tells a cut chat completion from a whole one. It is the program of docs/guides/llm.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func main() {
	// This server stands in for a model whose answer is cut behind a proxy.
	server := ssetest.NewServer(ssetest.Script{Events: []ssetest.Event{
		{Data: `{"choices":[{"delta":{"content":"It is safe to delete"}}]}`},
	}})
	defer server.Close()

	ask(http.DefaultClient, server.URL)
	ask(transport.Wrap(nil, transport.Policy{}), server.URL)
}

func ask(httpClient *http.Client, url string) {
	client := openai.NewClient(
		option.WithHTTPClient(httpClient),
		option.WithBaseURL(url), option.WithAPIKey("unused"), option.WithUnsafeAllowHTTP(), // for the stand-in
	)
	stream := client.Chat.Completions.NewStreaming(context.Background(), openai.ChatCompletionNewParams{
		Model:    "gpt-4o",
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("May I delete the backups?")},
	})

	text := ""
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			text += choice.Delta.Content
		}
	}

	err := errors.Join(stream.Err(), stream.Close())
	if _, partial := errors.AsType[*transport.Error](err); partial {
		fmt.Printf("partial: %q\n", text)
	} else if err != nil {
		fmt.Println("failed:", err)
	} else {
		fmt.Printf("whole:   %q\n", text)
	}
}
