package transport_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/whatwg"
	"github.com/stitch/stitch/transport"
)

var (
	simRuns = flag.Uint64("sim.runs", 3000, "how many runs TestSimulation makes")
	simSeed = flag.Uint64("sim.seed", 1, "the seed of its first run")
)

// TestSimulation plays random streams, policies, servers and faults on virtual
// time. Every run must end in the uncut events, or in a whole-event prefix of
// them and an error that says so.
func TestSimulation(t *testing.T) {
	const batch = 500
	outcomes := map[string]int{}
	for from := uint64(0); from < *simRuns && !t.Failed(); from += batch {
		synctest.Test(t, func(t *testing.T) {
			for seed := *simSeed + from; seed < *simSeed+min(from+batch, *simRuns); seed++ {
				outcome, problem := simulate(seed, flaw{})
				require.NoError(t, problem, "to see it again: -sim.seed=%d -sim.runs=1", seed)
				outcomes[outcome]++
			}
		})
	}
	t.Log(outcomes)
}

func simulate(seed uint64, f flaw) (outcome string, problem error) {
	r := rand.New(rand.NewPCG(seed, 0))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	w := newWorld(r, cancel)

	var ends []transport.Summary
	policy := w.policy
	policy.OnEnd = func(_ context.Context, s transport.Summary) { ends = append(ends, s) }
	req, _ := http.NewRequestWithContext(ctx, w.method, nowhere, nil)
	resp, err := f.plant(w, policy).RoundTrip(req)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	buf := make([]byte, 1<<r.IntN(14))
	for err == nil {
		var n int
		n, err = resp.Body.Read(buf[:1+r.IntN(len(buf))])
		out.Write(buf[:n])
	}
	resp.Body.Close()

	if problem = w.judge(out.String(), err, ends); problem != nil {
		return "", fmt.Errorf("%w\nerror: %w\nserver: %s\ncaller: %.2000q", problem, err, strings.Join(w.log, "\n        "), out.String())
	}
	for _, known := range []error{
		io.EOF, context.Canceled, transport.ErrNotResumable, transport.ErrExhausted,
		transport.ErrRejected, transport.ErrExpired, transport.ErrRestarted,
	} {
		if errors.Is(err, known) {
			return known.Error(), nil
		}
	}
	return "", fmt.Errorf("an error of no known kind: %w", err)
}

func (w *world) judge(out string, err error, ends []transport.Summary) error {
	want, got := whatwg.Parse(strings.Join(w.blocks, "")).Events, whatwg.Parse(out)
	closed := whatwg.Parse(out + "\n\n")
	if err == io.EOF && w.mayLackBlankLine {
		got = closed
	}
	for i, e := range got.Events {
		if i >= len(want) || e != want[i] {
			return fmt.Errorf("event %d is wrong: %+v", i, e)
		}
	}
	e, typed := errors.AsType[*transport.Error](err)
	switch {
	case err == io.EOF && len(got.Events) != len(want):
		return fmt.Errorf("a silent end after %d events of %d", len(got.Events), len(want))
	case err != context.Canceled && len(closed.Events) != len(got.Events):
		return errors.New("half an event was handed over")
	case err != io.EOF && !w.hopeless:
		return errors.New("it gave up on a stream that it could have finished")
	case err != io.EOF && err != context.Canceled && (!typed || errors.Is(err, io.EOF)):
		return errors.New("the error is not a typed one")
	case typed && (e.Cursor != got.LastID || int(e.Events) != len(got.Events)):
		return fmt.Errorf("the error says cursor %q and %d events", e.Cursor, e.Events)
	case len(ends) != 1 || (err != context.Canceled && int(ends[0].Events) != len(got.Events)):
		return fmt.Errorf("OnEnd got %+v", ends)
	case w.open != 0:
		return fmt.Errorf("%d bodies were left open", w.open)
	}
	return w.offence
}
