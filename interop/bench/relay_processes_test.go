package bench

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/program"
	"github.com/stitch/stitch/interop/internal/release"
)

var (
	onlySetups  = flag.String("relay.setups", "", "measure only the setups that match this `regexp`, and the base")
	measuredFor = flag.Duration("relay.time", 2*time.Second, "how long each setup is measured in a round")
)

const (
	eventSize = 120
	eventGap  = 20 * time.Millisecond
	// warmUp is not measured. It lets Node compile its code, and every heap grow.
	warmUp = time.Second
)

// A processSetup is a relay that runs as one process, or as two if it is read on another.
type processSetup struct {
	name            string
	command         func(addr, upstream, redisURL string) *exec.Cmd
	redis, readAway bool
}

// processSetups returns the base first.
func processSetups(b *testing.B) []processSetup {
	stitch := func(built release.Command) func(addr, upstream, redisURL string) *exec.Cmd {
		return func(addr, upstream, redisURL string) *exec.Cmd {
			if redisURL == "" {
				return built.Relay(addr, upstream)
			}
			return built.Relay(addr, upstream, "--redis", redisURL)
		}
	}
	vercel := func(addr, upstream, redisURL string) *exec.Cmd {
		dir := filepath.Join("testdata", "node")
		if _, err := os.Stat(filepath.Join(dir, "node_modules")); err != nil {
			program.Missing(b, "resumable-stream", "npm ci in bench/testdata/node")
		}
		_, port, _ := strings.Cut(addr, ":")
		return exec.Command(program.Find(b, "node", "install Node 22"), filepath.Join(dir, "resumable-stream.js"), port, upstream, redisURL)
	}
	released, current := stitch(release.Released(b)), stitch(release.Current(b))
	all := []processSetup{
		{release.Commit + ", memory", released, false, false},
		{"memory", current, false, false},
		{"Redis", current, true, false},
		{"Redis, another instance", current, true, true},
		{release.Commit + ", Redis", released, true, false},
		{release.Commit + ", Redis, another instance", released, true, true},
		{"resumable-stream", vercel, true, false},
		{"resumable-stream, another instance", vercel, true, true},
	}
	wanted := regexp.MustCompile(*onlySetups)
	return append(all[:1], slices.DeleteFunc(all[1:], func(s processSetup) bool { return !wanted.MatchString(s.name) })...)
}

// A schedule is the upstream. Its streams wait until all readers are there, and
// then take their turns evenly. Each event holds the time when it was due.
type schedule struct {
	streams, events int
	arrived         atomic.Int64
	started         chan struct{}
	start           time.Duration // since epoch; set before started is closed
}

func (s *schedule) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	offset := eventGap * time.Duration(s.arrived.Add(1)) / time.Duration(s.streams)
	w.Header().Set("Content-Type", "text/event-stream")
	w.(http.Flusher).Flush()
	select {
	case <-s.started:
	case <-r.Context().Done():
		return
	}
	filler := strings.Repeat("x", eventSize-len("data: 0123456789012345 \n\n"))
	for i := range s.events {
		due := s.start + offset + time.Duration(i)*eventGap
		time.Sleep(due - time.Since(epoch))
		fmt.Fprintf(w, "data: %016d %s\n\n", due, filler)
		// An upstream that has fallen behind catches up at once, and leaves the cores to the relay.
		if time.Since(epoch) < due+eventGap {
			w.(http.Flusher).Flush()
		}
	}
}

// lateness returns each event's, in milliseconds, and counts the events in read.
func lateness(b *testing.B, resp *http.Response, read *atomic.Int64) (out []float64) {
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok {
			due, _ := strconv.ParseInt(string(data[:bytes.IndexByte(data, ' ')]), 10, 64)
			out = append(out, float64(time.Since(epoch)-time.Duration(due))/1e6)
			read.Add(1)
		}
	}
	assert.NoError(b, lines.Err())
	return out
}

// cpuTime is what the threads of these processes have used so far.
func cpuTime(b *testing.B, pids []int) (sum time.Duration) {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		if len(threads) == 0 {
			b.Skip("it needs Linux's /proc")
		}
		for _, path := range threads {
			text, _ := os.ReadFile(path)
			var used time.Duration
			fmt.Sscan(string(text), &used)
			sum += used
		}
	}
	return sum
}

// A measurement has the CPU for an event in microseconds, and its lateness in milliseconds.
type measurement struct{ cpu, redisCPU, median, p99 float64 }

func (s processSetup) measure(b *testing.B, streams int) measurement {
	load := &schedule{streams: streams, events: int((warmUp + *measuredFor) / eventGap), started: make(chan struct{})}
	upstream := httptest.NewServer(load)
	defer upstream.Close()
	var relays, redis []int
	redisURL := ""
	if s.redis {
		server := program.StartRedis(b)
		defer server.Stop(syscall.SIGKILL)
		redisURL = "redis://" + server.Addr
		pid, err := strconv.Atoi(server.Client(b).InfoMap(b.Context()).Item("Server", "process_id"))
		require.NoError(b, err)
		redis = []int{pid}
	}
	var urls []string
	for len(urls) == 0 || (s.readAway && len(urls) == 1) {
		addr := program.FreeAddr(b)
		cmd := s.command(addr, upstream.URL, redisURL)
		defer program.Serve(b, addr, cmd).Stop(syscall.SIGKILL)
		urls = append(urls, "http://"+addr+"/")
		relays = append(relays, cmd.Process.Pid)
	}

	at := site{start: urls[0], url: urls[len(urls)-1], client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	each := make([][]float64, streams)
	var read atomic.Int64
	var reading sync.WaitGroup
	for i := range each {
		resp, err := at.open()
		require.NoError(b, err)
		require.Equal(b, http.StatusOK, resp.StatusCode)
		reading.Go(func() { each[i] = lateness(b, resp, &read) })
	}
	load.start = time.Since(epoch) + 100*time.Millisecond
	close(load.started)

	time.Sleep(load.start + warmUp - time.Since(epoch))
	readBefore, relaysBefore, redisBefore := read.Load(), cpuTime(b, relays), cpuTime(b, redis)
	time.Sleep(load.start + warmUp + *measuredFor - eventGap - time.Since(epoch))
	perEvent := 1e3 * float64(read.Load()-readBefore)
	relaysUsed, redisUsed := cpuTime(b, relays)-relaysBefore, cpuTime(b, redis)-redisBefore
	reading.Wait()

	var late []float64
	for _, events := range each {
		require.Len(b, events, load.events)
		late = append(late, events[warmUp/eventGap:]...)
	}
	slices.Sort(late)
	return measurement{float64(relaysUsed+redisUsed) / perEvent, float64(redisUsed) / perEvent, late[len(late)/2], late[len(late)*99/100]}
}

// BenchmarkRelayProcesses runs `stitch relay` and its peers as real processes, and
// prints each one's figures and their ratios to the released memory store. The setups
// take turns, for as many rounds as -benchtime says, and a figure is its median round.
func BenchmarkRelayProcesses(b *testing.B) {
	setups := processSetups(b)
	for _, streams := range []int{200, 1000} {
		b.Run(fmt.Sprint(streams), func(b *testing.B) {
			rounds := make([][]measurement, len(setups))
			for b.Loop() {
				for i, s := range setups {
					rounds[i] = append(rounds[i], s.measure(b, streams))
				}
			}
			b.ReportMetric(0, "ns/op")

			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			defer table.Flush()
			fmt.Fprintf(table, "\n%d streams\tCPU µs\tof it Redis\tCPU ratio\tmedian ms\tmedian ratio\tp99 ms\n", streams)
			base := medianRound(rounds[0])
			for i, s := range setups {
				m := medianRound(rounds[i])
				fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.2f\t%.1f\t%.2f\t%.0f\n", s.name, m.cpu, m.redisCPU, m.cpu/base.cpu, m.median, m.median/base.median, m.p99)
			}
		})
	}
}

func medianRound(rounds []measurement) measurement {
	of := func(field func(measurement) float64) float64 {
		var values []float64
		for _, m := range rounds {
			values = append(values, field(m))
		}
		return median(values)
	}
	return measurement{
		cpu:      of(func(m measurement) float64 { return m.cpu }),
		redisCPU: of(func(m measurement) float64 { return m.redisCPU }),
		median:   of(func(m measurement) float64 { return m.median }),
		p99:      of(func(m measurement) float64 { return m.p99 }),
	}
}
