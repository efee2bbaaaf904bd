package reconnect

import "time"

// An instant is a reading of the monotonic clock, in a third of the space of a time.Time:
// an idle stream holds seven. Zero means never.
type instant int64

var epoch = time.Now().Add(-time.Second)

func now() instant { return instant(time.Since(epoch)) }

func (i instant) after(earlier instant) time.Duration { return time.Duration(i - earlier) }

func (i instant) age() time.Duration { return now().after(i) }
