package relay

import (
	"context"
	"time"
)

// poll calls try at growing intervals, until it is done or ctx ends. It is for
// waiting on a name, of whose changes the store gives no signal.
func poll(ctx context.Context, try func() (done bool, err error)) error {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		if done, err := try(); done {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
