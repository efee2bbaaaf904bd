package completion

import (
	"cmp"
	"io"
	"net/http"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/sse"
)

// An Answer shows a Tracker the lines or frames of bytes that are passed on as they
// come, as a relay's are. So it keeps a copy of the unfinished record.
type Answer struct {
	tracker  *Tracker
	splitter record.Splitter
	tail     buffer.Queue
	record   record.Record
}

// ForAnswer returns nil if no protocol could claim the answer.
func (c *Catalog) ForAnswer(req *http.Request, header http.Header) *Answer {
	t := c.Offer(req, nil).ForRecords(header)
	if t == nil {
		return nil
	}
	t.records.resumable = false // by byte, if at all
	return &Answer{tracker: t, splitter: record.NewSplitter(header.Get("Content-Type"))}
}

// See takes the next bytes. With an error, only the first n may be passed on, and the answer is partial.
func (a *Answer) See(p []byte) (n int, err error) {
	if a.tracker.Foreign() {
		return len(p), nil
	}
	before := a.Pending()
	a.tail.Add(p)
	whole, err := a.scan(a.tail.Bytes())
	if err != nil {
		a.tail.Clear()
		return max(whole-before, 0), err
	}
	a.tail.Skip(whole)
	return len(p), nil
}

// scan judges the whole records at the start of buf, and returns their size.
func (a *Answer) scan(buf []byte) (int, error) {
	t := a.tracker
	for at := 0; !t.Foreign(); {
		rest := buf[at:]
		size, err := a.splitter.Next(rest, &a.record)
		tooLong := cmp.Or(size, len(rest)) > t.records.limit
		switch {
		case t.Unclaimed() && (err != nil || tooLong || (size == 0 && t.isTextLine(rest))):
			t.seeOther()
		case err != nil:
			return at, &failure.Problem{Sentinel: failure.ErrNotResumable, Cause: err}
		case tooLong:
			return at, failure.TooLarge(t.records.limit)
		case size == 0:
			return at, nil
		case a.record.Data != nil:
			if err := t.See(&sse.Block{Type: a.record.Type, Data: a.record.Data}); err != nil {
				return at, err
			}
		}
		at += size
	}
	return len(buf), nil
}

// End is called once the answer has ended cleanly. It returns nil if the answer is whole.
func (a *Answer) End() error {
	d := Disconnect{Err: io.EOF}
	d.Tail, d.Shape = record.Tail(a.tail.Bytes(), a.tracker.records.frames, true)
	switch e := a.tracker.End(&d); {
	case !e.Acceptable:
		return e.Cause
	case d.Tail.IsEvent():
		return a.tracker.See(&d.Tail)
	}
	return nil
}

// Pending returns the size of the unfinished record.
func (a *Answer) Pending() int { return len(a.tail.Bytes()) }

// Terminated is as for a Tracker.
func (a *Answer) Terminated() bool { return a.tracker.Terminated() }

// Failure is as for a Tracker.
func (a *Answer) Failure() string { return a.tracker.Failure() }

// Protocol is as for a Tracker.
func (a *Answer) Protocol() string { return a.tracker.Protocol() }
