package bench

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	streamCounts = flag.String("relay.streams", "200,700", "the `numbers` of streams")
	measuredFor  = flag.Duration("relay.time", 2*time.Second, "how long each setup is measured in a round")
	storeDelay   = flag.Duration("relay.delay", 0, "what is added to a round trip to the database, in whole milliseconds")
	storeJitter  = flag.Duration("relay.jitter", 0, "how far that delay varies, either way")
)

const (
	eventSize = 120
	eventGap  = 20 * time.Millisecond
	// warmUp lets Node compile its code, and every heap grow.
	warmUp = time.Second
)

// A schedule is the upstream. Each event holds the time when it was due.
type schedule struct {
	events int
	gap    time.Duration
	// first waits until a stream may begin, and returns when its first event is due, since epoch.
	first func(*http.Request) time.Duration
}

func atOnce(*http.Request) time.Duration { return time.Since(epoch) }

func (s schedule) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.(http.Flusher).Flush()
	first := s.first(r)
	filler := strings.Repeat("x", eventSize-len("data: 0123456789012345 \n\n"))
	for i := range s.events {
		due := first + time.Duration(i)*s.gap
		time.Sleep(due - time.Since(epoch))
		fmt.Fprintf(w, "data: %016d %s\n\n", due, filler)
		// An upstream that has fallen behind catches up at once, and leaves the cores to the relay.
		if time.Since(epoch) < due+s.gap {
			w.(http.Flusher).Flush()
		}
	}
}

func (s schedule) start(t testing.TB) (url string) {
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	return server.URL
}

// lateness returns each event's, in milliseconds, and counts the events in read.
func lateness(resp *http.Response, read *atomic.Int64) (out []float64, err error) {
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %d", resp.StatusCode)
	}
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok {
			due, _ := strconv.ParseInt(string(data[:bytes.IndexByte(data, ' ')]), 10, 64)
			out = append(out, float64(time.Since(epoch)-time.Duration(due))/1e6)
			read.Add(1)
		}
	}
	return out, lines.Err()
}

// A measurement has the CPU for an event in microseconds, and its lateness in
// milliseconds. A relay that is slow to start streams has fewer at once, so it also has the longest wait for headers.
type measurement struct{ cpu, databaseCPU, median, p99, start float64 }

// A meter follows the readers of a deployment.
type meter struct {
	t testing.TB
	deployment
	read    atomic.Int64
	reading sync.WaitGroup
	mu      sync.Mutex
	late    []float64
	result  measurement
}

func (m *meter) open() (*http.Response, error) {
	began := time.Now()
	resp, err := m.site.open()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.result.start = max(m.result.start, float64(time.Since(began))/1e6)
	return resp, err
}

// follow reads a stream that must have this many events, and counts the lateness of all but the first skip.
func (m *meter) follow(resp *http.Response, events, skip int) {
	late, err := lateness(resp, &m.read)
	if assert.NoError(m.t, err) && assert.Equal(m.t, events, len(late)) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.late = append(m.late, late[skip:]...)
	}
}

// measureCPU finds the cost of an event that is read while wait runs.
func (m *meter) measureCPU(wait func()) {
	relays, database, read := cpuTime(m.t, m.relays), cpuTime(m.t, m.database), m.read.Load()
	wait()
	relays, database, read = cpuTime(m.t, m.relays)-relays, cpuTime(m.t, m.database)-database, m.read.Load()-read
	m.result.cpu = float64(relays+database) / 1e3 / float64(read)
	m.result.databaseCPU = float64(database) / 1e3 / float64(read)
}

func (m *meter) finish() measurement {
	m.reading.Wait()
	require.NotEmpty(m.t, m.late)
	m.result.median, m.result.p99 = median(m.late), m.late[len(m.late)*99/100]
	return m.result
}

// measureConnected has all readers connect first. The streams then take their turns evenly, and the warm-up does not count.
func measureConnected(r *round, s setup, streams int) measurement {
	var arrived atomic.Int64
	var start time.Duration
	started := make(chan struct{})
	load := schedule{events: int((warmUp + *measuredFor) / eventGap), gap: eventGap, first: func(r *http.Request) time.Duration {
		offset := eventGap * time.Duration(arrived.Add(1)) / time.Duration(streams)
		select {
		case <-started:
			return start + offset
		case <-r.Context().Done():
			return 0
		}
	}}
	m := &meter{t: r, deployment: s.deploy(r, load.start(r), *storeDelay)}
	var opening sync.WaitGroup
	atATime := make(chan struct{}, 20)
	for range streams {
		atATime <- struct{}{}
		opening.Go(func() {
			defer func() { <-atATime }()
			if resp, err := m.open(); assert.NoError(r, err) {
				m.reading.Go(func() { m.follow(resp, load.events, int(warmUp/eventGap)) })
			}
		})
	}
	opening.Wait()
	start = time.Since(epoch) + 100*time.Millisecond
	close(started)

	time.Sleep(start + warmUp - time.Since(epoch))
	m.measureCPU(func() { time.Sleep(start + warmUp + *measuredFor - eventGap - time.Since(epoch)) })
	return m.finish()
}

// measureStarting starts the streams over one second. Each opens its connections
// then, and its events are due from when the upstream is asked. All of that counts.
func measureStarting(r *round, s setup, streams int) measurement {
	load := schedule{events: int((warmUp + *measuredFor) / eventGap), gap: eventGap, first: atOnce}
	m := &meter{t: r, deployment: s.deploy(r, load.start(r), *storeDelay)}
	m.measureCPU(func() {
		for i := range streams {
			m.reading.Go(func() {
				time.Sleep(time.Second * time.Duration(i) / time.Duration(streams))
				if resp, err := m.open(); assert.NoError(r, err) {
					m.follow(resp, load.events, 0)
				}
			})
		}
		m.reading.Wait()
	})
	return m.finish()
}

// BenchmarkRelayProcesses runs `stitch relay` and its peers as real processes, and
// prints each one's figures beside the first one's. The setups take turns,
// for as many rounds as -benchtime says, and a figure is its median round.
func BenchmarkRelayProcesses(b *testing.B) {
	setups := chooseSetups(b, "proxy,memory,redis,redis+far,redis+away,postgres,postgres+away,"+vercel)
	for _, way := range []struct {
		name    string
		measure func(*round, setup, int) measurement
	}{{"connected", measureConnected}, {"starting", measureStarting}} {
		for count := range strings.SplitSeq(*streamCounts, ",") {
			streams, err := strconv.Atoi(count)
			require.NoError(b, err)
			b.Run(way.name+"/"+count, func(b *testing.B) {
				rounds := takeTurns(b, setups, func(r *round, s setup) measurement { return way.measure(r, s, streams) })
				printMeasurements(way.name+", "+count+" streams", setups, rounds)
			})
		}
	}
}

// takeTurns returns the results of each setup.
func takeTurns[T any](b *testing.B, setups []setup, measure func(*round, setup) T) [][]T {
	rounds := make([][]T, len(setups))
	for b.Loop() {
		for i, s := range setups {
			func() {
				r := &round{B: b}
				defer r.end()
				rounds[i] = append(rounds[i], measure(r, s))
			}()
		}
	}
	b.ReportMetric(0, "ns/op")
	return rounds
}

func printMeasurements(title string, setups []setup, rounds [][]measurement) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintf(table, "\n%s\tCPU µs\tratio\tof it database\tmedian ms\tadded\tp99 ms\tlongest start ms\teach round's median\n", title)
	base := medianRound(rounds[0])
	for i, s := range setups {
		m := medianRound(rounds[i])
		fmt.Fprintf(table, "%s\t%.1f\t%.2f\t%.1f\t%.2f\t%.2f\t%.0f\t%.0f\t%.1f\n", s.name, m.cpu, m.cpu/base.cpu, m.databaseCPU, m.median, m.median-base.median, m.p99, m.start,
			each(rounds[i], func(m measurement) float64 { return m.median }))
	}
}

func each[T any](rounds []T, field func(T) float64) (values []float64) {
	for _, r := range rounds {
		values = append(values, field(r))
	}
	return values
}

func medianRound(rounds []measurement) measurement {
	return measurement{
		cpu:         median(each(rounds, func(m measurement) float64 { return m.cpu })),
		databaseCPU: median(each(rounds, func(m measurement) float64 { return m.databaseCPU })),
		median:      median(each(rounds, func(m measurement) float64 { return m.median })),
		p99:         median(each(rounds, func(m measurement) float64 { return m.p99 })),
		start:       median(each(rounds, func(m measurement) float64 { return m.start })),
	}
}
