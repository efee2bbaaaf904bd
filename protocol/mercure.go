package protocol

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
)

// Mercure is a subscription to a Mercure hub, GET or QUERY …/.well-known/mercure.
// It never ends. If the hub says that updates were lost, the error is ErrExpired.
//
// A hub closes each connection after its write_timeout, ten minutes by default. One that
// keeps no history, as with its local transport, says at each reconnect that updates may
// be lost. Give it a history, such as its bolt transport, or accept gaps by adding [EventSource].
func Mercure() Protocol {
	return func(r *http.Request) *Rules {
		queries := r.Method == "QUERY"
		if (!request.IsGET(r) && !queries) || !strings.HasSuffix(pathOf(r), "/.well-known/mercure") {
			return nil
		}
		return &Rules{Name: "mercure", Close: CloseReconnect, Verify: noMercureGap, Resend: queries}
	}
}

// noMercureGap checks the id of the update that the hub says it goes on from.
func noMercureGap(resp *http.Response, s State) error {
	from := cmp.Or(resp.Header.Get("Mercure-Last-Event-ID"), resp.Header.Get(request.CursorHeader))
	if resp.StatusCode == http.StatusOK && s.Cursor != "" && from != "" && from != s.Cursor {
		return fmt.Errorf("%w: the hub no longer has the cursor's update, or keeps no history", failure.ErrExpired)
	}
	return nil
}
