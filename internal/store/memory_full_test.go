package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const mib = 1 << 20

func runOf(owner, key string) Run {
	return Run{ID: rand.Text(), Owner: owner, Key: key, Keep: time.Minute, MaxPerOwner: 100}
}

func fill(t *testing.T, m *Memory, run Run, size int) Producer {
	t.Helper()
	p, _, err := m.Begin(t.Context(), run)
	require.NoError(t, err)
	require.NoError(t, p.Open(t.Context(), http.Header{}))
	require.NoError(t, p.Append([][]byte{make([]byte, size)}))
	return p
}

func TestWhoeverHoldsMostPaysFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, ctx := NewMemory(20*mib), t.Context()
		small, oldest, newer := runOf("small", ""), runOf("large", "key"), runOf("large", "")
		require.NoError(t, fill(t, m, small, 1000).Finish(ctx, true))
		require.NoError(t, fill(t, m, oldest, 4*mib).Finish(ctx, true))
		require.NoError(t, fill(t, m, newer, 4*mib).Finish(ctx, true))
		minor := fill(t, m, runOf("large", ""), mib)
		major := fill(t, m, runOf("large", ""), 10*mib)
		_, _, err := m.Begin(ctx, runOf("large", ""))
		require.ErrorIs(t, err, ErrFull)

		time.Sleep(20 * time.Second)
		p := fill(t, m, runOf("small", ""), 2*mib)
		_, _, err = m.Find(ctx, oldest.ID)
		require.ErrorIs(t, err, ErrGone)
		_, _, err = m.Find(ctx, newer.ID)
		require.NoError(t, err)

		require.NoError(t, p.Append([][]byte{make([]byte, 8*mib)}))
		<-major.Stopped()
		_, err = major.Renew(ctx)
		require.ErrorIs(t, err, ErrFull)
		require.NoError(t, minor.Finish(ctx, true))
		_, _, err = m.Find(ctx, small.ID)
		require.NoError(t, err)

		time.Sleep(39 * time.Second)
		_, _, err = m.Begin(ctx, runOf("large", "key"))
		require.ErrorIs(t, err, ErrGone, "no second run")
		time.Sleep(2 * time.Second)
		fill(t, m, runOf("large", "key"), 1)
	})
}

// deliver stores a finished stream, and reads it to its end.
func deliver(t *testing.T, m *Memory, run Run, size int) Stream {
	t.Helper()
	p := fill(t, m, run, size)
	_, release := p.Stream().Watch()
	defer release()
	_, err := p.Stream().Read(t.Context(), 0)
	require.NoError(t, err)
	require.NoError(t, p.Finish(t.Context(), true))
	return p.Stream()
}

func TestStreamsThatWereReadToTheirEndMakeRoom(t *testing.T) {
	for name, owners := range map[string]int{"of one owner": 1, "of many": 1000} {
		t.Run(name, func(t *testing.T) {
			m, ctx := NewMemory(16*mib), t.Context()
			unread := fill(t, m, runOf("0", ""), 120_000)
			require.NoError(t, unread.Finish(ctx, true))
			slow := fill(t, m, runOf("0", ""), 120_000)
			slow.Stream().Watch()
			_, err := slow.Stream().Read(ctx, 0)
			require.NoError(t, errors.Join(err, slow.Finish(ctx, true)))

			var delivered []Stream
			for i := range 300 {
				delivered = append(delivered, deliver(t, m, runOf(fmt.Sprint(i%owners), ""), 120_000))
			}
			_, err = delivered[0].Describe(ctx)
			require.ErrorIs(t, err, ErrGone)
			for _, kept := range []Stream{unread.Stream(), slow.Stream(), delivered[250]} {
				_, err = kept.Describe(ctx)
				assert.NoError(t, err)
			}
		})
	}
}

func TestAnOwnerWhoFillsTheStoreTakesNoOthersDeliveredStream(t *testing.T) {
	m := NewMemory(16 * mib)
	other := deliver(t, m, runOf("other", ""), 1000)
	for range 100 {
		deliver(t, m, runOf("large", ""), mib)
	}
	_, err := other.Describe(t.Context())
	assert.NoError(t, err)
}

func TestTheIDOfAnEvictedStreamStaysTakenForItsKeep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, ctx, run := NewMemory(4*mib), t.Context(), runOf("first", "")
		evicted := deliver(t, m, run, 3*mib)
		fill(t, m, runOf("other", ""), 1)
		run.Owner = "second"
		time.Sleep(run.Keep - time.Second)
		_, takenBy, err := m.Begin(ctx, run)
		require.NoError(t, err)
		assert.Equal(t, run.ID, takenBy)

		time.Sleep(2 * time.Second)
		fill(t, m, run, 1)
		_, err = evicted.Read(ctx, 0)
		assert.ErrorIs(t, err, ErrGone)
	})
}

func TestEqualOwnersAreRefusedAndLoseNothing(t *testing.T) {
	m := NewMemory(20 * mib)
	var runs []Run
	for owner := range 16 {
		runs = append(runs, runOf(fmt.Sprint(owner), ""))
		require.NoError(t, fill(t, m, runs[owner], mib).Finish(t.Context(), true))
	}
	_, _, err := m.Begin(t.Context(), runOf("late", ""))
	require.ErrorIs(t, err, ErrFull)
	for _, run := range runs {
		_, _, err := m.Find(t.Context(), run.ID)
		assert.NoError(t, err)
	}
}

func TestTheLedgerStaysWithinItsLimitAndEndsEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, ctx, random := NewMemory(100_000), t.Context(), mathrand.New(mathrand.NewPCG(1, 2))
		var producers []Producer
		for range 20_000 {
			run := runOf(fmt.Sprint(random.IntN(5)), fmt.Sprint(random.IntN(300)))
			run.Name = fmt.Sprint(random.IntN(3))
			if p, _, _ := m.Begin(ctx, run); p != nil {
				producers = append(producers, p)
			}
			p := producers[len(producers)-1-random.IntN(min(len(producers), 10))]
			switch random.IntN(8) {
			case 0:
				p.Finish(ctx, true)
			case 1:
				time.Sleep(time.Second)
			case 2:
				p.Stream().Read(ctx, 0)
			default:
				p.Open(ctx, http.Header{})
				p.Append([][]byte{make([]byte, random.IntN(9000))})
			}
			require.LessOrEqual(t, m.Stats().Bytes, m.Stats().Limit)
		}
		for _, p := range producers {
			p.Finish(ctx, false)
			p.Release(ctx)
		}
		time.Sleep(2 * time.Minute)
		assert.Zero(t, m.Stats().Bytes)
		assert.Empty(t, m.ledger.accounts)
		assert.Zero(t, m.ledger.delivered.Len())
		assert.Empty(t, m.streams)
		assert.Empty(t, m.keys)
		assert.Empty(t, m.opened)
		assert.Empty(t, m.evicted)
		assert.Empty(t, m.names)
	})
}
