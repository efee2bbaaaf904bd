package relay

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
)

const maxKeySize = 256

var errClientLeft = errors.New("the client left before the response began")

// start answers a request that names no stream: it runs the handler, or joins
// the run that has the request's key.
func (rl *Relay) start(w http.ResponseWriter, r *http.Request) {
	body, ok := rl.readBody(w, r)
	if !ok {
		return
	}
	// Owner and Key may read the body too.
	withBody := func() *http.Request {
		copied := *r
		if r.Body != nil && r.Body != http.NoBody {
			copied.Body = io.NopCloser(bytes.NewReader(body))
		}
		return &copied
	}
	owner, key := rl.options.Owner(withBody()), ""
	if owner != "" && r.Method != http.MethodHead {
		key = rl.options.Key(withBody())
	}
	if len(key) > maxKeySize {
		refuse(w, http.StatusBadRequest, fmt.Sprintf("the key is longer than %d bytes", maxKeySize))
		return
	}

	spec := store.Run{ID: newStreamID(), Owner: digest([]byte(owner)), Keep: rl.options.Keep, MaxPerOwner: rl.options.MaxPerOwner}
	if key != "" {
		spec.Key = digest([]byte(owner), []byte(key))
		spec.Request = digest([]byte(r.Method), []byte(r.URL.RequestURI()), body)
	}
	run := newRun(r.Context(), rl, spec)
	if !rl.admit(run) {
		rl.refuseFor(w, r, errShutdown)
		return
	}
	// A request that is plainly for a stream is refused, if at all, before its work has begun.
	if run.early = key != "" || sse.IsMediaType(r.Header.Get("Accept")); run.early {
		if takenBy, err := run.begin(); err != nil || takenBy != "" {
			run.cancel(nil)
			rl.release(run)
			if err != nil {
				rl.refuseFor(w, r, err)
			} else {
				rl.join(w, r, takenBy, spec.Request)
			}
			return
		}
	}

	out := newResponse(w, r, run)
	go out.serve(withBody().Clone(run.ctx))
	rl.attend(w, r, out)
}

// attend is the first client's side of a run. It does not return while the
// handler may still write to w.
func (rl *Relay) attend(w http.ResponseWriter, r *http.Request, out *response) {
	run, left := out.run, r.Context().Done()
	pulse := time.NewTicker(rl.options.pulse())
	defer pulse.Stop()
	for waiting := true; waiting; {
		select {
		case <-out.decided:
			waiting = false
		case <-left:
			if left = nil; run.spec.Key == "" {
				run.cancel(errClientLeft)
			}
		case <-pulse.C:
			if left != nil && run.early {
				rl.showReader(r, run.spec.ID)
			}
		}
	}

	switch {
	case out.refusal != nil:
		rl.refuseFor(w, r, out.refusal)
	case out.mode == streaming:
		replaceHeader(w.Header(), out.streamHeader)
		rl.send(w, r, place{stream: run.spec.ID}, r.Method == http.MethodGet)
	default:
		select {
		case <-out.returned:
		case <-r.Context().Done():
			run.cancel(nil)
			<-out.returned
		}
		if out.panicked != nil {
			panic(out.panicked)
		}
	}
}

func (rl *Relay) readBody(w http.ResponseWriter, r *http.Request) (body []byte, ok bool) {
	limit := rl.options.MaxRequestSize
	var err error
	if r.Body != nil && r.ContentLength <= limit {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	}
	if _, over := errors.AsType[*http.MaxBytesError](err); over || r.ContentLength > limit {
		refuse(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("the request's body is larger than %d bytes", limit))
		return nil, false
	}
	if err != nil {
		refuse(w, http.StatusBadRequest, "the request's body could not be read")
	}
	return body, err == nil
}

// digest stands for its parts in the store, which is to hold no credential.
func digest(parts ...[]byte) string {
	sum := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(sum, "%d:", len(part)) // a hash takes every write
		sum.Write(part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}
