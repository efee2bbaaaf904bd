package clients

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

// This file is docs/guides/mcp.md.

func keptByRelay(server *mcp.Server) http.Handler {
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server },
		&mcp.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true})
	return relay.New(handler, relay.Options{})
}

func keepingCalls(url string) mcp.Transport {
	client := transport.Wrap(nil, transport.Policy{Relayed: true, StopOnCancel: true})
	return &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: client}
}

// A slowTool may report progress, and then works until it is let go.
type slowTool struct {
	reports                bool
	runs                   atomic.Int32
	quiet, done, cancelled chan struct{} // quiet is closed once the client has all that comes before the result
}

func newSlowTool(reports bool) (*slowTool, *mcp.Server) {
	tool := &slowTool{reports: reports, quiet: make(chan struct{}), done: make(chan struct{}), cancelled: make(chan struct{})}
	server := mcp.NewServer(&mcp.Implementation{Name: "server", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "work"}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		tool.runs.Add(1)
		if reports {
			req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: 1})
		} else {
			close(tool.quiet)
		}
		select {
		case <-tool.done:
		case <-ctx.Done():
			close(tool.cancelled)
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "finished"}}}, nil, nil
	})
	return tool, server
}

// call calls the tool, and runs meanwhile once it has gone quiet.
func (tool *slowTool) call(ctx context.Context, t *testing.T, over mcp.Transport, meanwhile func()) error {
	c := mcp.NewClient(&mcp.Implementation{Name: "client", Version: "1"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) { close(tool.quiet) },
	})
	session, err := c.Connect(t.Context(), over, nil)
	require.NoError(t, err)
	defer session.Close()
	require.Equal(t, "2026-07-28", session.InitializeResult().ProtocolVersion)
	go func() {
		<-tool.quiet
		meanwhile()
	}()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "work", Meta: mcp.Meta{"progressToken": "p"}})
	if err == nil {
		assert.Equal(t, "finished", result.Content[0].(*mcp.TextContent).Text)
	}
	return err
}

func withoutRelay(server *mcp.Server) http.Handler {
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true})
}

func TestAToolCallIsCut(t *testing.T) {
	alone := func(url string) mcp.Transport { return &mcp.StreamableClientTransport{Endpoint: url} }
	for name, c := range map[string]struct {
		server         func(*mcp.Server) http.Handler
		client         func(string) mcp.Transport
		reports, lasts bool
	}{
		"after progress":                     {keptByRelay, keepingCalls, true, true},
		"before a word":                      {keptByRelay, keepingCalls, false, true},
		"the SDK's client, after progress":   {keptByRelay, alone, true, true},
		"the SDK's client, before a word":    {keptByRelay, alone, false, false},
		"the SDK at both ends, and no relay": {withoutRelay, alone, true, false},
	} {
		t.Run(name, func(t *testing.T) {
			tool, tools := newSlowTool(c.reports)
			server := httptest.NewServer(c.server(tools))
			defer server.Close()
			err := tool.call(t.Context(), t, c.client(server.URL), func() {
				server.CloseClientConnections()
				close(tool.done)
			})
			assert.Equal(t, c.lasts, err == nil, err)
			assert.EqualValues(t, 1, tool.runs.Load())
		})
	}
}

func TestACancelledToolCallIsStopped(t *testing.T) {
	for _, reports := range []bool{true, false} {
		tool, tools := newSlowTool(reports)
		ctx, cancel := context.WithCancel(t.Context())
		assert.ErrorIs(t, tool.call(ctx, t, keepingCalls(serve(t, keptByRelay(tools))), cancel), context.Canceled)
		within(t, 10*time.Second, tool.cancelled)
	}
}

func TestIdleTimeoutAndAQuietTool(t *testing.T) {
	for name, handler := range map[string]func(*mcp.Server) http.Handler{"no relay": withoutRelay, "a relay": keptByRelay} {
		tool, tools := newSlowTool(true)
		finish := sync.OnceFunc(func() { close(tool.done) })
		ends := make(chan error, 9)
		client := client(transport.Policy{
			IdleTimeout: 500 * time.Millisecond,
			OnAttempt:   func(context.Context, transport.Attempt) { finish() },
			OnEnd:       func(_ context.Context, s transport.Summary) { ends <- s.Err },
		})
		err := tool.call(t.Context(), t, &mcp.StreamableClientTransport{Endpoint: serve(t, handler(tools)), HTTPClient: client}, func() {})
		finish()
		if name == "a relay" {
			assert.NoError(t, err)
			continue
		}
		require.Error(t, err)
		for err = nil; err == nil; {
			err = <-ends
		}
		assert.ErrorIs(t, err, transport.ErrNotResumable)
	}
}
