package interop

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	mcpgo "github.com/mark3labs/mcp-go/client"
	mcpgotransport "github.com/mark3labs/mcp-go/client/transport"
	mcpgotypes "github.com/mark3labs/mcp-go/mcp"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
)

// revision is the last one of MCP that can resume.
const revision = "2025-11-25"

func toolServer(runs *atomic.Int32) func(*http.Request) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "server", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "work"}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		runs.Add(1)
		for step := range 3 {
			req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: float64(step + 1)})
		}
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "finished"}}}, nil, nil
	})
	return func(*http.Request) *mcp.Server { return server }
}

// An mcpClient calls the tool, and passes on its progress.
type mcpClient func(ctx context.Context, client *http.Client, url string, progress func(string)) (result string, err error)

func callWithGoSDK(ctx context.Context, client *http.Client, url string, progress func(string)) (string, error) {
	c := mcp.NewClient(&mcp.Implementation{Name: "client", Version: "1"}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			progress(fmt.Sprint(r.Params.Progress))
		},
	})
	session, err := c.Connect(ctx, &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: client}, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { session.Close() }) // progress may be handled after the result
	params := &mcp.CallToolParams{Name: "work", Meta: mcp.Meta{"progressToken": "p"}}
	result, err := session.CallTool(ctx, params)
	if err != nil {
		return "", err
	}
	return result.Content[0].(*mcp.TextContent).Text, nil
}

func callWithMCPGo(ctx context.Context, client *http.Client, url string, progress func(string)) (string, error) {
	over, err := mcpgotransport.NewStreamableHTTP(url, mcpgotransport.WithHTTPBasicClient(client))
	if err != nil {
		return "", err
	}
	c := mcpgo.NewClient(over, mcpgo.WithProtocolVersion(revision))
	defer c.Close()
	if err := c.Start(ctx); err != nil {
		return "", err
	}
	c.OnNotification(func(n mcpgotypes.JSONRPCNotification) { progress(fmt.Sprint(n.Params.AdditionalFields["progress"])) })
	if _, err := c.Initialize(ctx, mcpgotypes.InitializeRequest{Params: mcpgotypes.InitializeParams{ProtocolVersion: revision}}); err != nil {
		return "", err
	}
	result, err := c.CallTool(ctx, mcpgotypes.CallToolRequest{Params: mcpgotypes.CallToolParams{
		Name: "work", Arguments: map[string]any{}, Meta: &mcpgotypes.Meta{ProgressToken: "p"},
	}})
	if err != nil {
		return "", err
	}
	return result.Content[0].(mcpgotypes.TextContent).Text, nil
}

// callTool cuts the call's stream at a byte, refuses the first resume with 409, and cuts the second.
func callTool(t *testing.T, call mcpClient, wrap func(*http.Client) *http.Client, first, second ssetest.Fault) error {
	var runs atomic.Int32
	resumes := []ssetest.Fault{{Status: http.StatusConflict}, second}
	server := ssetest.NewServer(ssetest.Script{
		Handler: mcp.NewStreamableHTTPHandler(toolServer(&runs), &mcp.StreamableHTTPOptions{EventStore: mcp.NewMemoryEventStore(nil)}),
		Plan: func(_ int, r *http.Request) (f ssetest.Fault) {
			if body, _ := io.ReadAll(r.Body); bytes.Contains(body, []byte("tools/call")) {
				return first
			}
			if r.Header.Get("Last-Event-ID") != "" && len(resumes) > 0 {
				f, resumes = resumes[0], resumes[1:]
			}
			return f
		},
	})
	defer server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()

	var mu sync.Mutex
	var steps string
	result, err := call(ctx, wrap(server.Client()), server.URL, func(step string) {
		mu.Lock()
		defer mu.Unlock()
		steps += step
	})
	if err != nil {
		return err
	}
	require.Equal(t, "finished", result)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		mu.Lock()
		defer mu.Unlock()
		assert.Equal(c, "123", steps)
	}, 5*time.Second, time.Millisecond)
	require.EqualValues(t, 1, runs.Load())
	return nil
}

func TestMCPToolCallSurvives(t *testing.T) {
	// The priming event holds the first id, and the whole stream is under 800 bytes.
	const primed, size = len("event: prime\nid: ABCDEFGHIJKLMNOPQRSTUVWXYZ_0\ndata: \n\n"), 800
	for name, call := range map[string]mcpClient{"go-sdk": callWithGoSDK, "mcp-go": callWithMCPGo} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(1, 2))
			for range 100 {
				cut := []ssetest.Cut{ssetest.Destroy, ssetest.End}[random.IntN(2)]
				first, second := ssetest.Fault{Cut: cut, At: primed + random.IntN(size-primed)}, ssetest.Fault{Cut: cut, At: random.IntN(300)}
				require.NoError(t, callTool(t, call, stitched, first, second), "%+v, then %+v", first, second)
			}
			plain := func(c *http.Client) *http.Client { return c }
			require.NoError(t, callTool(t, call, plain, ssetest.Fault{}, ssetest.Fault{}))
			assert.Error(t, callTool(t, call, plain, ssetest.Fault{Cut: ssetest.Destroy, At: primed}, ssetest.Fault{}), "without Stitch")
		})
	}
}

func TestTheOldMCPTransportIsNeverReconnected(t *testing.T) {
	const endpoint = len("event: endpoint\ndata: /?sessionid=ABCDEFGHIJKLMNOPQRSTUVWXYZ\n\n")
	for _, fault := range []ssetest.Fault{{}, {Cut: ssetest.Destroy, At: endpoint}, {Cut: ssetest.Destroy, At: endpoint + 40}, {Cut: ssetest.End, At: endpoint}} {
		server := start(t, ssetest.Script{Handler: mcp.NewSSEHandler(toolServer(new(atomic.Int32)), nil), Faults: []ssetest.Fault{fault}})
		session, err := mcp.NewClient(&mcp.Implementation{Name: "client", Version: "1"}, nil).Connect(t.Context(),
			&mcp.SSEClientTransport{Endpoint: server.URL, HTTPClient: stitched(server.Client())}, &mcp.ClientSessionOptions{ProtocolVersion: revision})
		if fault.Cut == 0 {
			require.NoError(t, err)
			session.Close()
		} else {
			require.Error(t, err)
		}
		assert.Equal(t, 1, count(server, "GET"))
	}
}
