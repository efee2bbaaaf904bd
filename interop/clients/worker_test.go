package clients

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/interop/internal/standin"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

// This file is docs/guides/worker.md.

func work(ctx context.Context, llm *openai.ChatCompletionService, jobID string, question openai.ChatCompletionNewParams) (string, error) {
	stream := llm.NewStreaming(ctx, question, option.WithHeader("Idempotency-Key", jobID))
	defer stream.Close()
	var answer strings.Builder
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			answer.WriteString(choice.Delta.Content)
		}
	}
	return answer.String(), stream.Err()
}

func workersClient() *http.Client {
	return transport.Wrap(nil, transport.Policy{Relayed: true})
}

var byCredential = relay.Options{Owner: func(r *http.Request) string { return r.Header.Get("Authorization") }}

func TestARestartedWorkerPicksItsAnswerUp(t *testing.T) {
	for _, when := range []string{"before the headers", "in mid-answer"} {
		t.Run(when, func(t *testing.T) {
			m := newModel()
			m.rest = make(chan struct{})
			if when == "before the headers" {
				m.headers = m.rest
			}
			url := serve(t, relay.New(m, byCredential))

			life, kill := context.WithCancel(t.Context())
			go func() {
				<-m.began
				if m.headers == nil {
					m.rest <- struct{}{} // the first word is out
				}
				kill()
			}()
			_, err := work(life, chat(workersClient(), url), "job-1", question)
			require.ErrorIs(t, err, context.Canceled)

			// The next worker finds the run still going, and the one after that finds it finished.
			time.AfterFunc(100*time.Millisecond, func() { close(m.rest) })
			for range 2 {
				answer, err := work(t.Context(), chat(workersClient(), url), "job-1", question)
				require.NoError(t, err)
				assert.Equal(t, proverb, answer)
			}
			_, err = work(t.Context(), chat(workersClient(), url), "job-1", openai.ChatCompletionNewParams{Model: "another"})
			assert.ErrorContains(t, err, "422")
			assert.EqualValues(t, 1, m.runs.Load())
		})
	}
}

func TestAFailedRunKeepsItsKey(t *testing.T) {
	var runs atomic.Int32
	url := serve(t, relay.New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, standin.Chat("half").Events[0].Raw)
		panic(http.ErrAbortHandler)
	}), byCredential))
	for _, key := range []string{"job-1", "job-1", "job-1-2"} {
		answer, err := work(t.Context(), chat(workersClient(), url), key, question)
		assert.ErrorIs(t, err, transport.ErrExpired)
		assert.Equal(t, "half", answer)
	}
	assert.EqualValues(t, 2, runs.Load())
}
