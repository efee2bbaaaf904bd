package bench

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/release"
)

var chosenSetups = flag.String("relay.setups", "", "measure these `setups`, such as proxy,redis+far,postgres+away,resumable-stream")

const (
	plainProxy = "proxy"
	vercel     = "resumable-stream"
	// farAway is what +far adds to a round trip to the database.
	farAway = 10 * time.Millisecond
)

// A setup is a relay as real processes. Its name is STORE[+far][+away][@COMMIT]. With
// +away the streams are read on a second instance, and with no commit the relay is the checkout's.
// In place of a store it may name a peer: plainProxy or vercel.
type setup struct {
	name      string
	store     string
	far, away bool
	command   release.Command
}

// chooseSetups builds those that the flag names, or else the usual ones.
func chooseSetups(b *testing.B, usual string) (chosen []setup) {
	if *chosenSetups != "" {
		usual = *chosenSetups
	}
	for name := range strings.SplitSeq(usual, ",") {
		kind, commit, _ := strings.Cut(name, "@")
		store, away := strings.CutSuffix(kind, "+away")
		store, far := strings.CutSuffix(store, "+far")
		require.Contains(b, []string{"memory", "redis", "postgres", "pgbouncer", plainProxy, vercel}, store)
		chosen = append(chosen, setup{name, store, far, away, build(b, store, commit)})
	}
	return chosen
}

// build returns the program of a setup.
func build(b *testing.B, store, commit string) release.Command {
	switch {
	case store == plainProxy:
		return release.Build(b, ".", "./plainproxy")
	case commit != "":
		return release.At(b, commit)
	}
	return release.Current(b)
}

// A round lets go of what a setup started before the next setup's turn, and not only when the benchmark ends.
type round struct {
	*testing.B
	cleanups []func()
}

func (r *round) Cleanup(f func()) { r.cleanups = append(r.cleanups, f) }

func (r *round) end() {
	for _, cleanup := range slices.Backward(r.cleanups) {
		cleanup()
	}
}

// A deployment is a setup that runs.
type deployment struct {
	site
	relays, database []int // process ids
}

// deploy starts the setup on an empty store, whose answers take delay longer to arrive.
func (s setup) deploy(r *round, upstream string, delay time.Duration) deployment {
	var d deployment
	var flags []string
	if s.far {
		delay = farAway
	}
	switch s.store {
	case "redis", vercel:
		server := dbtest.StartRedis(r)
		d.database = []int{server.PID()}
		flags = []string{"--redis", "redis://" + distant(r, server.Addr, delay)}
	case "postgres", "pgbouncer":
		server := dbtest.StartPostgres(r)
		d.database = []int{server.PID()}
		addr := server.Addr
		if s.store == "pgbouncer" {
			bouncer := server.StartPgBouncer(r)
			addr = bouncer.Addr
			d.database = append(d.database, bouncer.PID())
		}
		flags = []string{"--postgres", dbtest.PostgresURL(distant(r, addr, delay))}
	}
	startRelay := func() string {
		addr := program.FreeAddr(r)
		cmd := s.command.Relay(addr, upstream, append(flags, "--max-per-owner", "100000")...)
		switch s.store {
		case plainProxy:
			cmd = exec.Command(string(s.command), addr, upstream)
		case vercel:
			cmd = vercelRelay(r, addr, upstream, flags[1])
		}
		d.relays = append(d.relays, program.Serve(r, addr, cmd).PID())
		return "http://" + addr + "/"
	}
	d.site = siteAt(startRelay())
	if s.away {
		d.url = startRelay()
	}
	return d
}

func vercelRelay(t testing.TB, addr, upstream, redisURL string) *exec.Cmd {
	dir := filepath.Join("testdata", "node")
	if _, err := os.Stat(filepath.Join(dir, "node_modules")); err != nil {
		program.Missing(t, vercel, "npm ci in bench/testdata/node")
	}
	_, port, _ := strings.Cut(addr, ":")
	return exec.Command(program.Find(t, "node", "install Node 22"), filepath.Join(dir, "resumable-stream.js"), port, upstream, redisURL)
}

// distant returns an address that leads to addr, with delay added to each round trip.
func distant(t testing.TB, addr string, delay time.Duration) string {
	if delay == 0 {
		return addr
	}
	proxy := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "database", "127.0.0.1:0", addr)
	_, err := proxy.Toxics.AddToxicJson(strings.NewReader(fmt.Sprintf(`{"type":"latency","attributes":{"latency":%d,"jitter":%d}}`,
		delay.Milliseconds(), storeJitter.Milliseconds())))
	require.NoError(t, err)
	require.NoError(t, proxy.Start())
	t.Cleanup(proxy.Stop)
	return proxy.Listen
}

// cpuTime is what these processes and their living children have used so far.
func cpuTime(t testing.TB, pids []int) (sum time.Duration) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	if len(processes) == 0 {
		t.Skip("it needs Linux's /proc")
	}
	for _, process := range processes {
		stat, _ := os.ReadFile(process + "/stat")
		var pid, parent int
		var state string
		fmt.Sscan(string(stat), &pid)
		fmt.Sscan(string(stat[strings.LastIndexByte(string(stat), ')')+1:]), &state, &parent)
		if !slices.Contains(pids, pid) && !slices.Contains(pids, parent) {
			continue
		}
		threads, _ := filepath.Glob(process + "/task/*/schedstat")
		for _, path := range threads {
			text, _ := os.ReadFile(path)
			var used time.Duration
			fmt.Sscan(string(text), &used)
			sum += used
		}
	}
	return sum
}
