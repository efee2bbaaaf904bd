package completion

import (
	"io"
	"net/http"

	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/sse"
)

// An Answer shows a Tracker the lines or frames of bytes that are passed on as they come, as a relay's are.
type Answer struct {
	*Tracker
	framer frame.Framer
	judged int // of the bytes that See has been given
}

// ForAnswer returns nil if no protocol could claim the answer.
func (c *Catalog) ForAnswer(req *http.Request, header http.Header) *Answer {
	t := c.Offer(req).ForRecords(header, false)
	if t == nil {
		return nil
	}
	return &Answer{Tracker: t, framer: frame.New(t.format, t.limit)}
}

// See takes the next bytes. With an error, only the first n may be passed on, and the answer is partial.
func (a *Answer) See(p []byte) (n int, err error) {
	if a.Foreign() {
		return len(p), nil
	}
	a.judged = -a.Pending()
	switch err := a.framer.Feed(p, a.take); {
	case a.Unclaimed() && (err != nil || !a.Holds(a.framer.Held())):
		a.seeOther()
		a.framer.Discard()
	case err != nil:
		return max(a.judged, 0), err
	}
	return len(p), nil
}

func (a *Answer) take(record *sse.Block) error {
	err := a.Tracker.See(record)
	if err == nil {
		a.judged += len(record.Raw)
	}
	return err
}

// End is called once the answer has ended cleanly. It returns nil if the answer is whole.
func (a *Answer) End() error {
	d := Disconnect{Err: io.EOF}
	d.Tail, d.Shape = a.framer.Tail(true)
	if e := a.Tracker.End(&d); !e.Acceptable {
		return e.Cause
	}
	return a.Tracker.See(&d.Tail)
}

// Pending returns the size of the unfinished record.
func (a *Answer) Pending() int { return len(a.framer.Held()) }
