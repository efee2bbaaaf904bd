package protocol

import (
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/request"
)

// PocketBase is its realtime API, GET …/api/realtime, which opens with PB_CONNECT.
// That event's id names the connection, and subscriptions die with it, so a new
// connection would stay silent for ever. It is never reconnected: a drop is an
// error, and a close is the end.
func PocketBase() Protocol {
	connects := TerminalTypes("PB_CONNECT")
	newSession := refuse("PocketBase ends the subscriptions with the connection; connect and subscribe again")
	return func(r *http.Request) *Rules {
		if !request.IsGET(r) || !strings.HasSuffix(pathOf(r), "/api/realtime") {
			return nil
		}
		return &Rules{Name: "pocketbase", Recognize: connects, Resume: onceMoved(r, newSession)}
	}
}
