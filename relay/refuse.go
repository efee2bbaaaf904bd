package relay

import (
	"errors"
	"net/http"

	"github.com/stitch/stitch/internal/store"
)

func refuse(w http.ResponseWriter, status int, why string) {
	w.Header().Set("Cache-Control", "no-store") // a 410 may be cached otherwise
	if status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, "relay: "+why, status)
}

// refuseFor answers for an error of the store's, whose own text is for the log only.
func (rl *Relay) refuseFor(w http.ResponseWriter, r *http.Request, err error) {
	status, why := http.StatusServiceUnavailable, "the store is unavailable"
	switch {
	case errors.Is(err, store.ErrGone):
		refuse(w, http.StatusGone, store.ErrGone.Error())
		return
	case errors.Is(err, store.ErrOwnerLimit):
		status, why = http.StatusTooManyRequests, store.ErrOwnerLimit.Error()
	case errors.Is(err, store.ErrFull):
		why = store.ErrFull.Error()
	case errors.Is(err, errShutdown):
		why = errShutdown.Error()
	}
	rl.warn(r.Context(), "relay: request refused", err)
	refuse(w, status, why)
}
