package jsonline

import (
	"encoding/binary"
	"slices"
	"sync"
	"unicode/utf8"
)

// A table has the entry for each pair of bytes, so that escaping needs no branch.
type table [1 << 16]entry

// An entry is what stands for some bytes in a JSON string: up to seven bytes of text,
// the first one lowest, and their number in its top three bits.
type entry uint64

const mostText, sizeAt = 7, 61

// tooLong stands for a pair whose text does not fit. It is not UTF-8, so the draft will not pass for final.
const tooLong entry = 2<<sizeAt | 0xFFFF

func (e entry) size() uint { return uint(e >> sizeAt) }

func (e entry) text() entry { return e & (1<<sizeAt - 1) }

// then returns the entry for the text of e and that of next.
func (e entry) then(next entry) entry {
	size := e.size() + next.size()
	if size > mostText {
		return tooLong
	}
	return entry(size)<<sizeAt | next.text()<<(8*e.size()) | e.text()
}

var sharedTable = sync.OnceValue(func() *table {
	var single [256]entry
	for c := range single {
		text := []byte{byte(c)}
		if c < utf8.RuneSelf {
			quoted := appendJSON(nil, string(text))
			text = quoted[len(`"`) : len(quoted)-len("\"\n")]
		}
		for _, b := range text {
			single[c] = single[c].then(1<<sizeAt | entry(b))
		}
	}
	t := new(table)
	for pair := range t {
		t[pair] = single[pair&0xFF].then(single[pair>>8])
	}
	return t
})

// step is how many bytes escape takes at once, which then share one check of bounds. A byte
// takes up half an entry at most.
const step, mostGrowth = 16, 4

// escape appends a draft of the inside of a JSON string.
func (t *table) escape(dst, s []byte) []byte {
	out := slices.Grow(dst, mostGrowth*(len(s)+step))
	out, at := out[:cap(out)], uint(len(dst))
	for ; len(s) > step; s = s[step:] {
		room := (*[mostGrowth * step]byte)(out[at : at+mostGrowth*step])[:]
		n := t.put(room, 0, s)
		n += t.put(room, n, s[2:])
		n += t.put(room, n, s[4:])
		n += t.put(room, n, s[6:])
		n += t.put(room, n, s[8:])
		n += t.put(room, n, s[10:])
		n += t.put(room, n, s[12:])
		at += n + t.put(room, n, s[14:])
	}
	for ; len(s) > 2; s = s[2:] {
		at += t.put(out, at, s)
	}
	switch len(s) {
	case 2:
		at += t.put(out, at, s)
	case 1:
		at += t.put(out, at, []byte{s[0], ' '}) - 1 // less the space
	}
	return out[:at]
}

// put writes the text for the first two bytes of s at out[at], and returns its size. It spoils what follows.
func (t *table) put(out []byte, at uint, s []byte) uint {
	e := t[binary.LittleEndian.Uint16(s)]
	binary.LittleEndian.PutUint64(out[at:at+8], uint64(e))
	return e.size()
}
