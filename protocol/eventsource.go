package protocol

import (
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/request"
)

// EventSource reconnects as a browser does: after every close or drop, with or
// without ids, until a 204, and after three seconds unless the server says otherwise.
// Events sent while it is away may be lost. It claims every GET, so put it after other
// protocols, on a client that is used for streams only.
//
// It differs from a browser in these ways:
//
//   - It retries 408, 409, 425, 429 and most 5xx answers, on the first connection
//     too. A browser gives up at any status but 200.
//   - It waits longer after each failure, and gives up after Policy.MaxAttempts
//     attempts in a row that bring nothing.
//   - It drops an event with an id that a resumed connection sends again.
//   - A reconnect follows redirects within the origin only; see Policy.CheckRedirect.
func EventSource() Protocol {
	return func(r *http.Request) *Rules {
		if !request.IsGET(r) {
			return nil
		}
		return &Rules{Name: "eventsource", Close: CloseReconnect, AllowGaps: true, RetryConnect: true, Delay: 3 * time.Second}
	}
}
