package feeds

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/moby/moby/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

// isolate hides what dockerd would otherwise change or connect to outside its folder.
const isolate = `mount --make-rprivate /
mount -t proc proc /proc
mount --bind -o ro /proc/sys /proc/sys
mount -t tmpfs tmpfs /run
[ ! -d /opt ] || mount -t tmpfs tmpfs /opt
exec "$@"`

// A daemon is a real dockerd, with a folder, a network, mounts and processes of its own.
type daemon struct {
	dir  string
	stop func()
}

func startDaemon(t *testing.T) *daemon {
	dir, err := os.MkdirTemp("", "dockerd") // a socket's path must be short
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	d := &daemon{dir: dir}
	d.start(t)
	return d
}

func (d *daemon) socket() string { return filepath.Join(d.dir, "socket") }

func (d *daemon) start(t *testing.T) {
	unpacked := filepath.Join(program.Root(), ".tools", "docker", "usr")
	dockerd := filepath.Join(unpacked, "sbin", "dockerd")
	if _, err := os.Stat(dockerd); err != nil {
		program.Missing(t, "dockerd", "run .ci/install")
	}
	config := filepath.Join(d.dir, "daemon.json")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `{"deprecated-key-path":%q}`, filepath.Join(d.dir, "key.json")), 0o600))
	run, err := os.MkdirTemp(d.dir, "")
	require.NoError(t, err)

	var log bytes.Buffer
	cmd := exec.Command("/bin/sh", "-ec", isolate, "sh", dockerd, "--config-file", config, "--host", "unix://"+d.socket(),
		"--data-root", filepath.Join(d.dir, "data"), "--exec-root", run, "--pidfile", filepath.Join(run, "pid"), "--storage-driver", "vfs",
		"--bridge", "none", "--iptables=false", "--ip-forward=false", "--ip-masq=false")
	cmd.Env = []string{"PATH=" + unpacked + "/bin:" + unpacked + "/sbin:/usr/bin:/bin"}
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID}
	if err = cmd.Start(); errors.Is(err, os.ErrPermission) {
		t.Skip("dockerd runs only in namespaces of its own, which take root")
	}
	require.NoError(t, err)
	d.stop = sync.OnceFunc(func() {
		cmd.Process.Kill() // its containerd ends with it
		cmd.Wait()
	})
	stop := d.stop
	t.Cleanup(func() {
		if stop(); t.Failed() {
			t.Log(&log)
		}
	})
	plain, _ := d.connect(t, nil)
	require.Eventually(t, func() bool {
		_, err := plain.Ping(t.Context(), client.PingOptions{})
		return err == nil
	}, time.Minute, 20*time.Millisecond)
}

// A line is a client's way to the daemon, which a test can cut.
type line struct {
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (l *line) set(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = down
	for _, conn := range l.conns {
		conn.Close()
	}
	l.conns = nil
}

// connect returns Docker's own client, with Stitch if there is a policy.
func (d *daemon) connect(t *testing.T, policy *transport.Policy) (*client.Client, *line) {
	l := new(line)
	base := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.down {
			return nil, syscall.ECONNREFUSED
		}
		conn, err := new(net.Dialer).DialContext(ctx, "unix", d.socket())
		if err == nil {
			l.conns = append(l.conns, conn)
		}
		return conn, err
	}}
	httpClient := &http.Client{Transport: base}
	if policy != nil {
		httpClient = transport.Wrap(httpClient, *policy)
	}
	docker, err := client.New(client.WithHost("unix://"+d.socket()), client.WithHTTPClient(httpClient))
	require.NoError(t, err)
	t.Cleanup(base.CloseIdleConnections)
	return docker, l
}

func TestDockersOwnClient(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	admin, _ := d.connect(t, nil)
	version, err := admin.ServerVersion(t.Context(), client.ServerVersionOptions{})
	require.NoError(t, err)
	t.Log("dockerd", version.Version)

	made := 0
	create := func(count int) (names []string) {
		for range count {
			made++
			names = append(names, fmt.Sprint("volume", made))
			_, err := admin.VolumeCreate(t.Context(), client.VolumeCreateOptions{Name: names[len(names)-1]})
			require.NoError(t, err)
		}
		return names
	}
	// read returns the next events' volumes, up to an error.
	read := func(events client.EventsResult, count int) (names []string, err error) {
		for len(names) < count {
			select {
			case m := <-events.Messages:
				names = append(names, m.Actor.ID)
			case err := <-events.Err:
				return names, err
			}
		}
		return names, nil
	}
	// watch returns a subscription that has had one event.
	watch := func(t *testing.T, policy *transport.Policy) (client.EventsResult, *line) {
		docker, l := d.connect(t, policy)
		events := docker.Events(t.Context(), client.EventsListOptions{Since: time.Now().Format(time.RFC3339Nano)})
		want := create(1)
		got, err := read(events, 1)
		require.NoError(t, err)
		require.Equal(t, want, got)
		return events, l
	}
	policy := transport.Feed()
	policy.Protocols = []transport.Protocol{protocol.DockerEvents()}
	policy.Delay, policy.MaxBackoff = time.Millisecond, 20*time.Millisecond

	t.Run("fails at a drop without Stitch", func(t *testing.T) {
		events, l := watch(t, nil)
		l.set(true)
		_, err := read(events, 1)
		assert.Error(t, err)
	})
	t.Run("misses nothing while the daemon remembers", func(t *testing.T) {
		events, l := watch(t, &policy)
		for _, missed := range []int{0, 3, 255} {
			l.set(true)
			want := create(missed)
			l.set(false)
			got, err := read(events, missed)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
	})
	t.Run("is told when it has forgotten", func(t *testing.T) {
		events, l := watch(t, &policy)
		l.set(true)
		create(256)
		l.set(false)
		got, err := read(events, 1)
		assert.Empty(t, got)
		assert.ErrorIs(t, err, transport.ErrExpired)
	})
	t.Run("is told of a restart", func(t *testing.T) {
		events, _ := watch(t, &policy)
		d.stop()
		d.start(t)
		create(1)
		got, err := read(events, 1)
		assert.Empty(t, got)
		assert.ErrorIs(t, err, transport.ErrExpired)
	})
}
