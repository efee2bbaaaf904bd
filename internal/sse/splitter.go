package sse

import "time"

// keptTail is the largest buffer that a Splitter keeps once it is empty.
const keptTail = 4 << 10

// worthBurst is the least input for which a burst repays setting it up.
const worthBurst = 512

// A Splitter is a Scanner that holds the unfinished block itself, for callers
// that are handed a stream piece by piece. The zero value is ready to use.
type Splitter struct {
	scanner Scanner
	tail    []byte
	block   Block // here, so that Feed need not allocate one
}

// Feed calls each for every block that p finishes, and stops at its first
// error, after which the Splitter is spent. A block is valid during the call only.
func (s *Splitter) Feed(p []byte, each func(*Block) error) error {
	held := len(s.tail) > 0
	if held {
		if size := len(s.tail) + len(p); size > cap(s.tail) {
			// By itself append grows by a quarter, and leaves four times a large block as garbage.
			s.tail = append(make([]byte, 0, max(size, 2*len(s.tail))), s.tail...)
		}
		s.tail = append(s.tail, p...)
		p = s.tail
	}
	b := &s.block
	defer func() { *b = Block{} }() // it points into p
	rest := p
	for {
		if len(rest) >= worthBurst && s.scanner.CanBurst() {
			size, err := s.burst(rest, each)
			if err != nil {
				return err
			}
			rest = rest[size:]
		}
		if !s.scanner.Next(rest, b) {
			break
		}
		rest = rest[len(b.Raw):]
		if err := each(b); err != nil {
			return err
		}
	}
	if held && len(rest) == len(p) {
		return nil
	}
	if cap(s.tail) > keptTail {
		s.tail = nil
	}
	s.tail = append(s.tail[:0], rest...)
	return nil
}

// burst is a faster way through the simple events at the start of buf, and returns their size.
func (s *Splitter) burst(buf []byte, each func(*Block) error) (size int, err error) {
	var room [BurstEvents]SimpleEvent
	b := &s.block
	*b = Block{}
	for {
		rest := buf[size:]
		events := s.scanner.Burst(rest, room[:])
		if len(events) == 0 {
			return size, nil
		}
		from := 0
		for i := range events {
			b.Raw = rest[from:events[i].End]
			b.ID, b.Type, b.Data = events[i].Fields(rest)
			from = events[i].End
			if err := each(b); err != nil {
				return size, err
			}
		}
		size += from
	}
}

// Pending returns the size of the unfinished block.
func (s *Splitter) Pending() int { return len(s.tail) }

// Rest describes the unfinished block as if the stream had ended it.
func (s *Splitter) Rest() Block { return s.scanner.Rest(s.tail) }

// Retry returns the value of the latest finished retry line.
func (s *Splitter) Retry() (time.Duration, bool) { return s.scanner.Retry() }
