package sse

import "time"

// A Scanner finds the blocks of a stream. It keeps offsets and no bytes, so
// the caller may move an unfinished block between calls, and its work is
// linear however the stream is split. The zero value is ready to use.
type Scanner struct {
	open openBlock
	noCR int // the buffer is known to hold no CR before this offset; see lineEnd

	retry    time.Duration
	hasRetry bool

	begun   bool // the place where a BOM may stand is behind
	afterCR bool // the last block ended in a CR, and the byte after it has not come
	crlf    bool // the last line end was CRLF
	loneCR  bool // some CR was followed by something other than LF
}

// openBlock is what is known of an unfinished block, as offsets from its start.
type openBlock struct {
	line          int // start of the unfinished line; past 0 only in a Fields block
	searched      int // no line ends between line and here
	id, typ, data span
	multiline     bool
}

// A span locates a field's value. No value ends at 0, so the zero span is "absent".
type span struct{ from, to int }

func (s span) in(buf []byte) []byte {
	if s.to == 0 {
		return nil
	}
	return buf[s.from:s.to:s.to]
}

// Next reports whether buf starts with a whole block, and describes it in b.
// After true, the next call's buf must start where b.Raw ended. After false,
// it must start with the same bytes as this one.
func (s *Scanner) Next(buf []byte, b *Block) bool {
	if len(buf) == 0 {
		return false
	}
	if !s.begun {
		n := min(len(buf), len(bom))
		isBOM := string(buf[:n]) == bom[:n]
		if isBOM && n < len(bom) {
			return false
		}
		s.begun = true
		if isBOM {
			return s.emit(buf[:n], BOM, b)
		}
	}
	if s.afterCR {
		s.afterCR = false
		s.crlf = buf[0] == '\n'
		if s.crlf {
			return s.emit(buf[:1], LineFeed, b)
		}
		s.loneCR = true
	}

	o := &s.open
	for {
		var end int
		end, s.noCR = lineEnd(buf, o.searched, s.noCR)
		o.searched = end
		if end == len(buf) {
			return false
		}
		line := buf[o.line:end]
		name, at := field(line)
		last := len(line) == 0 || (name == noField && o.line == 0)

		next := end + 1
		switch {
		case buf[end] == '\n':
			s.crlf = false
		case next < len(buf):
			s.crlf = buf[next] == '\n'
			if s.crlf {
				next++
			} else {
				s.loneCR = true
			}
		case s.crlf || !last:
			// In a CRLF stream the LF belongs to this block, and inside a block
			// nothing is gained by guessing.
			return false
		default:
			s.afterCR = true
		}

		if last {
			return s.emit(buf[:next], o.kind(line), b)
		}
		s.setField(name, buf, span{o.line + at, end})
		o.line = next
		o.searched = next
	}
}

// IsInLine is a shortcut for a call of Next that would find the unfinished line unfinished still.
func (s *Scanner) IsInLine(buf []byte) bool {
	if s.open.searched == 0 {
		return false
	}
	s.open.searched, s.noCR = lineEnd(buf, s.open.searched, s.noCR)
	return s.open.searched == len(buf)
}

// Rest describes the bytes that Next left unfinished as if the stream had
// ended them. The Scanner is not changed.
func (s Scanner) Rest(buf []byte) Block {
	line := buf[s.open.line:max(s.open.searched, s.open.line)]
	if !s.begun {
		line = buf
	}
	name, at := field(line)
	s.setField(name, buf, span{s.open.line + at, s.open.line + len(line)})
	kind := s.open.kind(line)
	if name != noField {
		kind = Fields
	}
	var b Block
	s.emit(buf, kind, &b)
	return b
}

// Retry returns the value of the latest finished retry line, on any connection.
func (s *Scanner) Retry() (time.Duration, bool) { return s.retry, s.hasRetry }

// Restart forgets the unfinished block, ready for a new connection. It reports
// whether the old one broke off inside what was probably a CRLF, after the
// block that it ended had been returned.
func (s *Scanner) Restart() (lostLF bool) {
	lostLF = s.afterCR && !s.loneCR
	s.open = openBlock{}
	s.noCR = 0
	s.begun = false
	s.afterCR = false
	return lostLF
}

// kind classifies the block whose last line is given.
func (o *openBlock) kind(line []byte) Kind {
	switch {
	case o.line > 0:
		return Fields
	case len(line) == 0 || line[0] == ':':
		return Comment
	}
	return Text
}

func (s *Scanner) setField(name fieldName, buf []byte, value span) {
	switch o := &s.open; name {
	case dataField:
		if o.data.to == 0 {
			o.data = value
		} else {
			o.multiline = true
		}
	case idField:
		if validID(value.in(buf)) {
			o.id = value
		}
	case eventField:
		o.typ = value
	case retryField:
		if d, ok := parseRetry(value.in(buf)); ok {
			s.retry = d
			s.hasRetry = true
		}
	case noField:
	}
}

func (s *Scanner) emit(raw []byte, kind Kind, b *Block) bool {
	o := &s.open
	b.Raw = raw
	b.Kind = kind
	b.Multiline = o.multiline
	b.ID = o.id.in(raw)
	b.Type = o.typ.in(raw)
	b.Data = o.data.in(raw)
	*o = openBlock{}
	s.noCR -= len(raw)
	return true
}
