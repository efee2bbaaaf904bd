// Package program finds and runs the outside programs that tests need.
package program

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Missing skips a test for want of something, or fails it in CI.
func Missing(t testing.TB, what, how string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing: %s", what, how)
	}
	t.Skipf("%s is missing: %s", what, how)
}

// Root returns the top of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "..", "..", "..", "..")
}

// Find returns the path of a program: the one that .ci/run installs, or else the system's.
func Find(t testing.TB, name, how string) string {
	t.Helper()
	for _, candidate := range []string{filepath.Join(Root(), ".tools", "conda", "bin", name), name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, name, how)
	return ""
}

// FreeAddr's ports lie below those that the system hands out, so that no other
// test gets one by chance while its program starts or restarts.
const firstPort, lastPort = 11000, 32000

// given has the addresses that FreeAddr has tried.
var given sync.Map

// FreeAddr returns a loopback address that nothing listens on, and never the same one twice.
func FreeAddr(t testing.TB) string {
	t.Helper()
	var err error
	for range 1000 {
		addr := fmt.Sprint("127.0.0.1:", firstPort+rand.N(lastPort-firstPort)) //nolint:gosec // a port is no secret
		if _, taken := given.LoadOrStore(addr, true); taken {
			continue
		}
		var l net.Listener
		l, err = net.Listen("tcp", addr)
		if err == nil {
			require.NoError(t, l.Close())
			return addr
		}
	}
	t.Fatalf("no port is free: %v", err)
	return ""
}

// A Server is a running program.
type Server struct {
	cmd  *exec.Cmd
	done chan struct{}
	mu   sync.Mutex
	log  bytes.Buffer
}

// Serve starts cmd, waits until it listens on addr, and kills it when the test ends.
func Serve(t testing.TB, addr string, cmd *exec.Cmd) *Server {
	t.Helper()
	s := &Server{cmd: cmd, done: make(chan struct{})}
	cmd.Stdout = s
	cmd.Stderr = s
	cmd.WaitDelay = time.Second
	require.NoError(t, cmd.Start())
	go func() {
		defer close(s.done)
		_ = cmd.Wait() // Stop returns the exit code
	}()
	t.Cleanup(func() {
		s.Stop(syscall.SIGKILL)
		if t.Failed() {
			t.Logf("%s said:\n%s", filepath.Base(cmd.Path), s.Log())
		}
	})
	require.Eventually(t, func() bool {
		conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", addr)
		return err == nil && conn.Close() == nil
	}, time.Minute, 10*time.Millisecond, "%s did not listen", cmd.Path)
	return s
}

// PID returns the program's process id.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// Stop signals the program, waits for it to exit, and returns its exit code.
func (s *Server) Stop(signal os.Signal) int {
	s.Signal(signal)
	return s.Wait()
}

// Signal sends the program a signal, unless it has exited.
func (s *Server) Signal(signal os.Signal) { _ = s.cmd.Process.Signal(signal) }

// Wait waits for the program to exit, and returns its exit code.
func (s *Server) Wait() int {
	<-s.done
	return s.cmd.ProcessState.ExitCode()
}

// Write collects the program's output.
func (s *Server) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

// Log returns the program's output so far.
func (s *Server) Log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}
