package nowait

import (
	"bytes"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// full returns a connection whose peer has not read, and what Try has been given for it.
func full(t *testing.T) (conn *Conn, peer net.Conn, written []byte) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	peer, err = net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	accepted, err := Listener{listener}.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { peer.Close(); accepted.Close() })

	conn = accepted.(*Conn)
	write := func() {
		piece := bytes.Repeat([]byte{byte(len(written))}, 100_001)
		n, err := conn.Write(piece)
		require.NoError(t, err)
		require.Len(t, piece, n)
		written = append(written, piece...)
	}
	for conn.Try(write) {
	}
	require.False(t, conn.Try(write))
	return conn, peer, written
}

func TestWhatTryLeavesArrivesInOrder(t *testing.T) {
	conn, peer, written := full(t)
	go func() {
		defer conn.Close()
		_, err := io.WriteString(conn, "end")
		assert.NoError(t, err)
	}()
	got, err := io.ReadAll(peer)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(append(written, "end"...), got))
}

func TestDrainMeetsTheErrorThatTryHides(t *testing.T) {
	conn, _, _ := full(t)
	require.NoError(t, conn.SetWriteDeadline(time.Now()))
	require.ErrorIs(t, conn.Drain(), os.ErrDeadlineExceeded)
	_, err := io.WriteString(conn, "after a gap")
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
}
