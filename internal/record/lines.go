package record

import "bytes"

// lines splits JSON lines. A line is whole at its LF, or as soon as it is a whole
// object: a server may send the LF only with the next line, and none after the last.
type lines struct {
	searched int // bytes of the unfinished line that are known to hold no LF
	object   objectScanner
}

func (l *lines) Next(buf []byte, r *Record) (int, error) {
	l.searched = min(l.searched, len(buf)) // after a record, the caller may show less of the rest
	size := bytes.IndexByte(buf[l.searched:], '\n') + 1
	if size > 0 {
		size += l.searched
		l.searched = 0
	} else {
		size = l.withoutLF(buf)
		l.searched = len(buf) - size
	}
	if size > 0 {
		l.object = objectScanner{}
		r.Data = trimmed(buf[:size])
	}
	return size, nil
}

// trimmed returns nil for a blank line.
func trimmed(line []byte) []byte {
	if n := len(line); n > 2 && line[0] == '{' && string(line[n-2:]) == "}\n" {
		return line[:n-1] // most lines, faster
	}
	return bytes.TrimSpace(line)
}

// withoutLF returns the size of the space or the whole object that opens buf, or 0.
func (l *lines) withoutLF(buf []byte) int {
	if space := len(buf) - len(bytes.TrimLeft(buf, " \t\r")); space > 0 || len(buf) == 0 {
		return space
	}
	// Most reads that stop inside a line stop elsewhere, and cost no scan.
	if buf[0] == '{' && (bytes.HasSuffix(buf, []byte("}")) || bytes.HasSuffix(buf, []byte("}\r"))) {
		return l.object.size(buf)
	}
	return 0
}

// An objectScanner finds the end of a JSON object that arrives in pieces, and looks at no byte twice.
type objectScanner struct {
	at, depth int
	inString  bool
}

// size returns 0 until the object has closed.
func (s *objectScanner) size(buf []byte) int {
	for ; s.at < len(buf); s.at++ {
		switch c := buf[s.at]; {
		case c == '"':
			s.inString = !s.inString
		case s.inString && c == '\\':
			s.at++
		case s.inString:
		case c == '{':
			s.depth++
		case c == '}':
			if s.depth--; s.depth == 0 {
				return s.at + 1
			}
		}
	}
	return 0
}
