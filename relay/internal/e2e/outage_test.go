package e2e

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/relay"
)

// A stallingStore waits through an outage as the contract says, on virtual time.
type stallingStore struct {
	store.Backend
	back atomic.Pointer[time.Time]
}

func newStallingStore() *stallingStore {
	s := &stallingStore{Backend: store.NewMemory(1 << 20)}
	s.downFor(0)
	return s
}

func (s *stallingStore) downFor(d time.Duration) { s.back.Store(new(time.Now().Add(d))) }

func (s *stallingStore) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	select {
	case <-time.After(time.Until(*s.back.Load())):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *stallingStore) Begin(ctx context.Context, run store.Run) (store.Producer, string, error) {
	if err := s.await(ctx); err != nil {
		return nil, "", err
	}
	producer, takenBy, err := s.Backend.Begin(ctx, run)
	if producer == nil {
		return nil, takenBy, err
	}
	return stallingProducer{producer, s}, "", nil
}

type stallingProducer struct {
	store.Producer
	store *stallingStore
}

func (p stallingProducer) Open(ctx context.Context, header http.Header) error {
	if err := p.store.await(ctx); err != nil {
		return err
	}
	return p.Producer.Open(ctx, header)
}

func (p stallingProducer) Stream() store.Stream { return stallingStream{p.Producer.Stream(), p.store} }

type stallingStream struct {
	store.Stream
	store *stallingStore
}

func (s stallingStream) Read(ctx context.Context, after int64) (store.Page, error) {
	if err := s.store.await(ctx); err != nil {
		return store.Page{}, err
	}
	return s.Stream.Read(ctx, after)
}

func TestHeartbeatsGoOnThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, j := newStallingStore(), newJob().say("a")
		o := options(store.Seal(backend))
		o.Abandon = 4 * time.Second // a heartbeat each second
		first := serveOnPipes(t, j, o).do("POST", "", "")
		assert.Equal(t, "a", first.next())

		backend.downFor(10500 * time.Millisecond)
		j.say("b").finish()
		assert.Equal(t, strings.Repeat(":\n", 10)+"data: b\nid: "+first.id("2")+"\n\n"+first.endLine("2"), first.text())
	})
}

func TestAReaderIsCutOffFromAStoreThatStaysDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, j := newStallingStore(), newJob().say("a")
		first := serveOnPipes(t, j, options(store.Seal(backend))).do("POST", "", "")
		assert.Equal(t, "a", first.next())

		began := time.Now()
		backend.downFor(time.Hour)
		j.say("b").finish()
		assert.Equal(t, "⚡", first.rest())
		assert.WithinRange(t, time.Now(), began.Add(20*time.Second), began.Add(30*time.Second))
	})
}

func TestOnlyWorkThatHasBegunWaitsOutAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, j := newStallingStore(), newJob().say("a").finish()
		s := serveOnPipes(t, j, options(store.Seal(backend)))
		began := time.Now()
		backend.downFor(15 * time.Second)
		assert.Equal(t, 503, s.do("POST", "", "", keyed...).StatusCode)
		assert.Equal(t, 3*time.Second, time.Since(began))
		assert.Zero(t, j.runs.Load())

		assert.Equal(t, "a ∎", s.do("POST", "", "").rest())
	})
}

func TestWorkThatTheStoreLostInvitesNoRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend, j := newStallingStore(), newJob()
		j.steps <- func(http.ResponseWriter) { backend.downFor(23 * time.Second) }
		s := serveOnPipes(t, j.say("a").finish(), options(store.Seal(backend)))
		lost := s.do("POST", "", "", keyed...)
		assert.Equal(t, 410, lost.StatusCode)
		assert.Empty(t, lost.Header.Get("Retry-After"))
		assert.EqualValues(t, 1, s.relay.Stats().Refusals["store_down"])
	})
}

func TestShutdownWaitsForOnEndAndCutsNoReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, large := options(nil), strings.Repeat("x", 1<<20)
		o.OnEnd = func(context.Context, relay.Result) { time.Sleep(time.Second) }
		s := serveOnPipes(t, newJob().say(large).finish(), o)
		halfWay, began := s.do("POST", "", ""), time.Now()
		require.NoError(t, s.relay.Shutdown(t.Context()))
		assert.Equal(t, time.Second, time.Since(began))
		assert.Equal(t, large+" ∎", halfWay.rest())
	})
}

func TestShutdownKeepsItsDeadlineWithAHandlerThatIsDeaf(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deaf := make(chan struct{})
		defer close(deaf)
		s := serveOnPipes(t, untilCancelled(func(http.ResponseWriter) { <-deaf }), options(nil))
		first, began := s.do("POST", "", ""), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, s.relay.Shutdown(ctx), context.DeadlineExceeded)
		assert.Equal(t, 1250*time.Millisecond, time.Since(began))
		assert.Equal(t, "a ⚡", first.rest())
	})
}

func TestShutdownAndItsReadersDoNotWaitForAPausedRedis(t *testing.T) {
	t.Parallel()
	server, j := dbtest.StartRedis(t), newJob().say("a")
	s := serve(t, j, options(redisStore(t, server)))
	first := s.do("POST", "", "")
	assert.Equal(t, "a", first.next())

	const pause = 15 * time.Second
	require.NoError(t, server.Client(t).ClientPause(t.Context(), pause).Err())
	paused := time.Now()
	j.say(strings.Repeat("x", 1<<20)).say(strings.Repeat("x", 1<<20)).say("the handler is held up by now")
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, s.relay.Shutdown(ctx), context.DeadlineExceeded)
	assert.Equal(t, relay.ErrShutdown, <-j.cancelled)
	assert.True(t, strings.HasSuffix(first.rest(), "⚡"))
	assert.Equal(t, 410, s.do("GET", first.location()+"&stitch_after=9", "").StatusCode)
	assert.Less(t, time.Since(paused), pause)
}
