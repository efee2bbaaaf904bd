package transport

import (
	"math"

	"github.com/stitch/stitch/internal/request"
)

// feedRefusals outlasts a deploy's stray answers: about 45 s at the default waits.
const feedRefusals = 4

// Feed returns a policy for streams that never end, which you can go on to edit.
// A close is no end, a server that is down is waited for, and attempts have no
// limit. An answer that would be final is believed the fourth time in a row; 204
// and 410 are believed at once.
//
// It takes every GET for a feed, so keep its client for feeds. Set IdleTimeout too
// if the server sends heartbeats.
func Feed() Policy {
	return Policy{Endless: true, MaxAttempts: math.MaxInt, MaxRefusals: feedRefusals}
}

// followsFeed reports whether Policy.Endless forbids the call's stream to end at a close.
func (c *call) followsFeed(rules *Rules) bool {
	return c.policy.Endless && request.IsGET(c.req) && rules.Close == CloseReconnect
}

// endless returns the rules as Policy.Endless changes them.
func endless(r Rules) *Rules {
	r.RetryConnect = true
	if r.Close == CloseProbe {
		r.Close = CloseReconnect
	}
	return &r
}
