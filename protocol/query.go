package protocol

import (
	"net/http"

	"github.com/stitch/stitch/internal/request"
)

// Query is standard SSE for a server that takes the last id in the query
// parameter name. It claims every GET, so put it after other protocols.
func Query(name string) Protocol {
	return func(r *http.Request) *Rules {
		if !request.IsGET(r) {
			return nil
		}
		sawID := false
		return &Rules{
			Name: "query",
			Cursor: func(e Event) []byte {
				sawID = sawID || e.ID != nil
				return e.ID
			},
			Resume: func(next *http.Request, s State) error {
				// The caller's own value holds until the server sets the cursor, or clears it.
				if sawID || s.Cursor != "" {
					setQuery(next.URL, name, s.Cursor)
				}
				return nil
			},
		}
	}
}
