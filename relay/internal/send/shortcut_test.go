//go:build unix

package send

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/nowait"
	"github.com/stitch/stitch/internal/store"
)

// A firstClient reads an answer by byte, which the test writes as a run would.
type firstClient struct {
	t        *testing.T
	producer store.Producer
	shortcut Shortcut
	body     io.ReadCloser
	written  []byte
}

func newFirstClient(t *testing.T, length int64) *firstClient {
	producer, _, err := store.NewMemory(1<<30).Begin(t.Context(), store.Run{ID: "s", Keep: time.Minute, MaxPerOwner: 1})
	require.NoError(t, err)
	require.NoError(t, producer.OpenBytes(t.Context(), http.Header{}))
	c := &firstClient{t: t, producer: producer}
	sender := &Sender{Pulse: time.Hour, OnCutOff: func(_ context.Context, err error) { t.Error(err) }}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sender.FromStart(w, r, Source{Stream: producer.Stream(), ID: "s", Format: Format{ByByte: true, Length: length}, Shortcut: &c.shortcut})
	}))
	server.Listener, server.Config.ConnContext = nowait.Listener{Listener: server.Listener}, nowait.ConnContext
	server.Start()
	t.Cleanup(server.Close)
	resp, err := server.Client().Post(server.URL, "", nil)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	c.body = resp.Body
	c.write(1) // the shortcut opens after the first
	return c
}

func (c *firstClient) isIdle() bool {
	c.shortcut.mu.Lock()
	defer c.shortcut.mu.Unlock()
	return c.shortcut.idle != nil
}

func (c *firstClient) awaitIdle() {
	for !c.isIdle() {
		runtime.Gosched()
	}
}

func (c *firstClient) write(size int) {
	chunk := bytes.Repeat([]byte(strconv.Itoa(len(c.written))+" "), size)[:size]
	c.written = append(c.written, chunk...)
	require.NoError(c.t, c.producer.Append([][]byte{chunk}))
	c.shortcut.Deliver()
}

// fill writes by the shortcut until the client's socket is full.
func (c *firstClient) fill() {
	for c.awaitIdle(); c.isIdle(); {
		c.write(maxTried)
	}
	require.Greater(c.t, len(c.written), 2*maxTried, "the shortcut was not taken")
}

func (c *firstClient) finish(complete bool) {
	c.shortcut.Close()
	require.NoError(c.t, c.producer.Finish(c.t.Context(), complete))
}

// read also checks that all that was written has come.
func (c *firstClient) read() error {
	got, err := io.ReadAll(c.body)
	assert.True(c.t, bytes.Equal(c.written, got), "got %d bytes of %d", len(got), len(c.written))
	return err
}

func TestAClientThatDoesNotReadHoldsUpNoRunAndLosesNothing(t *testing.T) {
	c := newFirstClient(t, -1)
	c.fill()
	for range 2000 { // more than a socket's buffers grow by
		c.write(maxTried)
	}
	c.finish(true)
	assert.NoError(t, c.read())
}

func TestWhatAFullSocketLeftIsSentWithNoFurtherEvent(t *testing.T) {
	c := newFirstClient(t, -1)
	c.fill()
	_, err := io.ReadFull(c.body, make([]byte, len(c.written)))
	assert.NoError(t, err)
}

func TestTheReaderDoesWhatTheShortcutDoesNot(t *testing.T) {
	t.Run("a large write, and the declared length", func(t *testing.T) {
		c := newFirstClient(t, maxTried+3)
		c.awaitIdle()
		c.write(maxTried + 1)
		c.awaitIdle()
		c.write(1)
		assert.NoError(t, c.read())
	})
	t.Run("a partial end", func(t *testing.T) {
		c := newFirstClient(t, -1)
		c.awaitIdle()
		c.write(1)
		c.finish(false)
		assert.ErrorIs(t, c.read(), io.ErrUnexpectedEOF)
	})
}
