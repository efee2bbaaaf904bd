package protocol

import (
	"hash/crc32"
	"slices"
	"strconv"
)

// A burst is a series of ntfy messages with no whole second of silence between
// them. A topic is quiet while its burst has at most quietBurst messages.
const quietBurst = 3

// ntfyMessages chooses between ntfy's two ways to resume.
//
// since=ID goes by the order of posting. A scheduled message is delivered after
// others that were posted later, so resuming from its id would repeat those.
//
// since=TIME goes by the time of delivery, but repeats the whole second. The
// transport drops those repeats unless a live message overtakes them, so the time
// serves a quiet topic, and the id a busy one.
type ntfyMessages struct {
	newestID   []byte // the message with the latest time
	newestTime int64
	burst      []uint32 // checksums of its ids, so that a repeat is not counted again
	busy       bool
}

// open starts a busy burst: messages of the same second may have come before the subscription.
func (m *ntfyMessages) open(time int64) {
	m.newestTime = time
	m.busy = true
}

func (m *ntfyMessages) note(id []byte, time int64) {
	if m.newestID == nil {
		m.newestTime = min(m.newestTime, time) // a backlog is older than the subscription
	}
	checksum := crc32.ChecksumIEEE(id)
	if id == nil || time < m.newestTime || slices.Contains(m.burst, checksum) {
		return
	}
	if time > m.newestTime+1 {
		m.burst = m.burst[:0]
		m.busy = false
	}
	if len(m.burst) < quietBurst {
		m.burst = append(m.burst, checksum)
	} else {
		m.busy = true
	}
	m.newestID = append(m.newestID[:0], id...)
	m.newestTime = time
}

// since returns the parameter that resumes after cursor.
func (m *ntfyMessages) since(cursor string) string {
	switch {
	case m.newestID == nil:
		return cursor
	case m.busy || cursor != string(m.newestID):
		// A cursor that is not the newest is a scheduled message that ntfy sent late.
		return string(m.newestID)
	}
	return strconv.FormatInt(m.newestTime, 10)
}
