package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/cmd/stitch/internal/consume"
	"github.com/stitch/stitch/transport"
)

// progress tells the user how a stream is doing: in a status line on a terminal,
// and elsewhere in a message for each attempt.
type progress struct {
	console   *console
	silent    bool
	onOneLine bool

	began              atomic.Bool // the server has answered with a stream
	events, reconnects atomic.Int64
	outage             atomic.Pointer[outage]
}

type outage struct {
	attempt int
	at      time.Time
}

// show starts the status line, and returns the function that takes it away.
func (p *progress) show() (stop func()) {
	c := p.console
	if p.silent || !p.onOneLine {
		return func() {}
	}
	done := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		defer c.setStatus("")
		for tick := time.Tick(100 * time.Millisecond); ; {
			c.setStatus(p.line())
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
	}
}

func (p *progress) line() string {
	line := fmt.Sprintf("%s, %s", consume.Count(p.events.Load(), "event"), consume.Count(p.reconnects.Load(), "reconnect"))
	switch o := p.outage.Load(); {
	case o == nil:
		return line
	case time.Now().Before(o.at):
		return fmt.Sprintf("%s, attempt %d in %.1fs", line, o.attempt, time.Until(o.at).Seconds())
	default:
		return fmt.Sprintf("%s, attempt %d under way", line, o.attempt)
	}
}

func (p *progress) attempt(_ context.Context, a transport.Attempt) {
	if a.Probe {
		return // nothing is known to be wrong
	}
	p.outage.Store(&outage{a.Number, time.Now().Add(a.Wait)})
	if !p.silent && !p.onOneLine {
		p.console.say(fmt.Sprintf("%v; attempt %d in %v", a.Cause, a.Number, a.Wait.Round(10*time.Millisecond)))
	}
}

func (p *progress) connected(_ context.Context, c transport.Connection) {
	p.began.Store(true)
	p.outage.Store(nil)
	if c.Number > 1 && !c.Probe {
		p.reconnects.Add(1)
	}
}
