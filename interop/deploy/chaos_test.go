package deploy

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var chaosSeed = flag.Uint64("chaos.seed", 1, "the seed of the chaos test's faults")

const (
	leastStreams = 300
	startEvery   = 50 * time.Millisecond
	cutEvery     = 500 * time.Millisecond
	// lossWindow is far more than a replica on loopback lags behind its master.
	lossWindow = 2 * time.Second
)

// A reading is what one reader got.
type reading struct {
	key          string
	began, ended time.Time
	words        []string
	err          error
}

// A period is the time that a fault took.
type period struct{ from, to time.Time }

func timed(fault func()) period {
	from := time.Now()
	fault()
	return period{from, time.Now()}
}

func (p period) overlaps(from, to time.Time) bool { return from.Before(p.to) && to.After(p.from) }

// TestChaos runs streams over three instances while it cuts links, restarts and
// kills relays, and fails the database over. The seed fixes the order of the faults and
// their targets; their timing is the machine's.
func TestChaos(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup // they mostly wait, and t.Parallel would run only one for each core
	for name, start := range map[string]func(*testing.T) (replicated, []string){"sentinel": startSentinel, "cluster": startCluster, "postgres": startPostgresPair} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				t.Logf("-chaos.seed=%d", *chaosSeed)
				c := startChaos(t, start)
				readings := c.run(t)
				c.judge(t, readings)
			})
		})
	}
	running.Wait()
}

type chaos struct {
	model  *model
	store  replicated
	relays []*instance
	// front is between the clients and the balancer. The others are between the balancer and each relay.
	front *link
	links []*link

	killed string // the name of the instance
	kill   period
	crash  period
	cuts   int
}

func startChaos(t *testing.T, startStore func(*testing.T) (replicated, []string)) *chaos {
	c := &chaos{model: startModel(t, &model{words: 20, pace: 150 * time.Millisecond})}
	var flags []string
	c.store, flags = startStore(t)
	for n := range 3 {
		relay := startStitch(t, "relay", fmt.Sprint(c.model.url, "/", n), append(flags, "--drain-delay", "3s")...)
		c.relays = append(c.relays, relay)
		c.links = append(c.links, startLink(t, relay.addr))
	}
	addrs := map[string]string{}
	for n, ports := range relayPorts {
		addrs[ports.listen] = c.links[n].addr
		addrs[ports.admin] = c.relays[n].admin
	}
	third := fmt.Sprintf("    server c %s port %s\n", c.links[2].addr, portOf(c.relays[2].admin))
	c.front = startLink(t, readGuide(t, addrs).startHAProxy(t, third))
	c.links = append(c.links, c.front)
	return c
}

func (c *chaos) run(t *testing.T) []*reading {
	// A reader that has not ended by then is stuck, and is judged so.
	patience, giveUp := context.WithTimeout(t.Context(), 4*time.Minute)
	defer giveUp()
	faulting, calm := context.WithCancel(patience)
	defer calm()

	var readings []*reading
	var work sync.WaitGroup
	client := newClient(t)
	work.Go(func() {
		for len(readings) < leastStreams || faulting.Err() == nil {
			r := &reading{key: fmt.Sprint("key-", len(readings))}
			readings = append(readings, r)
			work.Go(func() { r.read(patience, client, c.front.addr) })
			time.Sleep(startEvery)
		}
	})
	work.Go(func() {
		random := rand.New(rand.NewPCG(*chaosSeed, 1))
		for faulting.Err() == nil {
			time.Sleep(cutEvery)
			c.cuts += c.links[random.IntN(len(c.links))].cutSome(random)
		}
	})

	random := rand.New(rand.NewPCG(*chaosSeed, 2))
	faults := []func(n int){
		func(n int) {
			c.relays[n].Stop(syscall.SIGTERM)
			c.relays[n].start(t)
		},
		func(n int) {
			c.killed = fmt.Sprint(n)
			c.kill = timed(func() { c.relays[n].Stop(syscall.SIGKILL) })
			c.relays[n].start(t)
		},
		func(int) { c.store.Failover(t) },
		func(int) { c.crash = timed(func() { c.store.Crash(t) }) },
	}
	for _, fault := range random.Perm(len(faults)) {
		time.Sleep(2*time.Second + time.Duration(random.IntN(1000))*time.Millisecond)
		faults[fault](random.IntN(len(c.relays)))
	}
	calm()
	work.Wait()
	return readings
}

// read asks again with the same key until it has a stream, as an SDK would, and leaves the rest to the transport.
func (r *reading) read(ctx context.Context, client *http.Client, addr string) {
	r.began = time.Now()
	defer func() { r.ended = time.Now() }()
	for {
		body, err := ask(ctx, client, addr, r.key)
		if err == nil {
			r.words, r.err = readData(body)
			return
		}
		r.err = err
		refused, isRefusal := errors.AsType[refusal](err)
		if ctx.Err() != nil || (isRefusal && refused.status < 500 && refused.status != http.StatusConflict) {
			return
		}
		time.Sleep(500 * time.Millisecond)
	}
}

func (c *chaos) judge(t *testing.T, readings []*reading) {
	var whole, ranTwice int
	loss := period{c.crash.from.Add(-lossWindow), c.crash.to}
	for _, r := range readings {
		runs := c.model.runsOf(r.key)
		answer := c.model.answer(r.key)
		require.LessOrEqual(t, len(r.words), len(answer), r.key)
		assert.True(t, slices.Equal(answer[:len(r.words)], r.words), "%s has a gap or a repeat: %q", r.key, r.words)

		if len(runs) > 1 {
			ranTwice++
			assert.True(t, loss.overlaps(runs[0].began, runs[0].began), "%s ran %d times, though the store lost nothing then", r.key, len(runs))
		}
		if r.err == nil {
			whole++
			assert.Len(t, r.words, len(answer), "%s had a false end", r.key)
			continue
		}

		refused, _ := errors.AsType[refusal](r.err)
		assert.True(t, isPartial(r.err) || refused.status == http.StatusGone, "%s is neither whole nor partial: %v", r.key, r.err)
		// With no run, a kill fell between the relay's taking the key and its asking the model.
		wasKilled := c.kill.overlaps(r.began, r.ended) && (len(runs) == 0 || runs[0].via == c.killed)
		assert.True(t, wasKilled || loss.overlaps(r.began, r.ended), "%s is partial, though neither its relay nor the store crashed: %v", r.key, r.err)
	}
	t.Logf("%d streams, %d cuts: %d whole, %d partial, %d ran twice", len(readings), c.cuts, whole, len(readings)-whole, ranTwice)
	assert.Greater(t, whole, len(readings)/2)
	assert.Less(t, whole, len(readings), "the kill hit no stream")
	assert.Positive(t, c.cuts)
}
