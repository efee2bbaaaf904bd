package relay

import (
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// resume answers a request that names a stream. The handler is not called.
func (rl *Relay) resume(w http.ResponseWriter, r *http.Request, at place) {
	info, err := rl.store.Describe(r.Context(), at.stream)
	// Another owner's stream must look just like one that does not exist.
	if err == nil && (info.Owner != digest([]byte(rl.options.Owner(r))) || info.Header == nil || at.after > info.Count) {
		err = store.ErrGone
	}
	if err == nil && r.Method == http.MethodDelete {
		err = rl.store.Stop(r.Context(), at.stream)
	}
	if err != nil {
		rl.refuseFor(w, r, err)
		return
	}

	maps.Copy(w.Header(), info.Header.Clone())
	switch atEnd := at.after == info.Count; {
	case r.Method == http.MethodDelete, atEnd && info.State == store.Complete:
		w.Header().Del("Content-Type")
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(http.StatusNoContent)
	case atEnd && info.State == store.Partial:
		refuse(w, http.StatusGone, "the stream ended partial, and has no more")
	default:
		rl.send(w, r, at, false)
	}
}

// join answers a request whose key belongs to an earlier run, once that run has answered.
func (rl *Relay) join(w http.ResponseWriter, r *http.Request, stream, request string) {
	changed, release := rl.store.Watch(stream)
	defer release()
	pulse := time.NewTicker(rl.options.pulse())
	defer pulse.Stop()
	for {
		switch info, err := rl.store.Describe(r.Context(), stream); {
		case errors.Is(err, store.ErrGone):
			refuse(w, http.StatusConflict, "the request that had this key was not answered with a stream; the key is free again")
			return
		case err != nil:
			rl.refuseFor(w, r, err)
			return
		case info.Request != request && r.Method != http.MethodGet:
			refuse(w, http.StatusUnprocessableEntity, "this key was used for another request")
			return
		case info.Header != nil:
			maps.Copy(w.Header(), info.Header.Clone())
			rl.send(w, r, place{stream: stream}, r.Method == http.MethodGet)
			return
		}
		select {
		case <-changed:
		case <-pulse.C:
			rl.showReader(r, stream)
		case <-r.Context().Done():
			return
		}
	}
}
