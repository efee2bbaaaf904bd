package relay

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"sync/atomic"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/send"
	"github.com/stitch/stitch/relay/internal/upload"
)

// A reason is one kind of refusal.
type reason struct {
	label  string // its key in Stats.Refusals
	status int
}

var (
	badRequest   = reason{"bad_request", http.StatusBadRequest}
	bodyStalled  = reason{"bad_request", http.StatusRequestTimeout}
	forbidden    = reason{"forbidden", http.StatusForbidden}
	unauthorized = reason{"denied", http.StatusUnauthorized}
	deniedAccess = reason{"denied", http.StatusForbidden}
	authDown     = reason{"auth_down", http.StatusServiceUnavailable}
	conflict     = reason{"conflict", http.StatusConflict}
	keyReused    = reason{"conflict", http.StatusUnprocessableEntity}
	gone         = reason{"gone", http.StatusGone}
	bodyTooLarge = reason{"too_large", http.StatusRequestEntityTooLarge}
	ownerLimit   = reason{"owner_limit", http.StatusTooManyRequests}
	bodyMemory   = reason{"request_memory", http.StatusServiceUnavailable}
	storeFull    = reason{"store_full", http.StatusServiceUnavailable}
	storeLost    = reason{"store_down", http.StatusGone}
	storeDown    = reason{"store_down", http.StatusServiceUnavailable}
	shuttingDown = reason{"shutdown", http.StatusServiceUnavailable}

	reasons = []reason{
		badRequest, bodyStalled, forbidden, unauthorized, deniedAccess, authDown, conflict, keyReused, gone, bodyTooLarge,
		ownerLimit, bodyMemory, storeFull, storeLost, storeDown, shuttingDown,
	}
)

func (r reason) because(text string) *refusal { return &refusal{reason: r, text: text} }

// temporary reports whether the same request may succeed a little later.
func (r reason) temporary() bool {
	return r.status == http.StatusTooManyRequests || r.status == http.StatusServiceUnavailable
}

// A refusal is an error whose text is meant for the client.
type refusal struct {
	reason reason
	text   string
	header http.Header
}

func (r *refusal) Error() string { return r.text }

// refusalFor says what a client is told of an error. The store's own text is for the log only.
func refusalFor(err error) *refusal {
	if refused, ok := errors.AsType[*refusal](err); ok {
		return refused
	}
	if denied, ok := errors.AsType[*DeniedError](err); ok {
		refused := &refusal{unauthorized, denied.Error(), http.Header{"Www-Authenticate": denied.Challenges}}
		if denied.Status == http.StatusForbidden {
			refused.reason = deniedAccess
		}
		return refused
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return bodyTooLarge.because(fmt.Sprintf("the request's body is larger than %d bytes", tooLarge.Limit))
	}
	if errors.Is(err, ErrStopped) {
		// Not a 5xx, at which an SDK would start the work again.
		return &refusal{gone, ErrStopped.Error(), http.Header{wire.OutcomeHeader: {wire.Stopped}}}
	}
	for _, known := range plainRefusals {
		if errors.Is(err, known.err) {
			return known.reason.because(known.err.Error())
		}
	}
	return storeDown.because("the store is unavailable")
}

// plainRefusals are the errors whose own text a client may be told.
var plainRefusals = []struct {
	err    error
	reason reason
}{
	{errAuthDown, authDown},
	{ErrAbandoned, gone},
	{ErrSilent, gone},
	{errAborted, gone},
	{ErrShutdown, shuttingDown},
	{ErrOwnerLimit, ownerLimit},
	{store.ErrGone, gone},
	{store.ErrNameTaken, conflict},
	{store.ErrFull, storeFull},
	{upload.ErrNoRoom, bodyMemory},
	{upload.ErrStalled, bodyStalled},
	{upload.ErrUnreadable, badRequest},
}

// A refuser answers, counts and logs the requests that the relay will not serve.
type refuser struct {
	origins send.Origins
	log     logger
	counts  map[string]*atomic.Int64 // by label
}

func newRefuser(origins send.Origins, log logger) *refuser {
	f := &refuser{origins: origins, log: log, counts: map[string]*atomic.Int64{}}
	for _, r := range reasons {
		f.counts[r.label] = new(atomic.Int64)
	}
	return f
}

func (f *refuser) refuse(w http.ResponseWriter, r *http.Request, err error) {
	refused := refusalFor(err)
	// A client that left cut the call short, which is no fault of the service that was called.
	if (refused.reason != storeDown && refused.reason != authDown) || r.Context().Err() == nil {
		f.record(r, refused.reason, err)
	}
	maps.Copy(w.Header(), refused.header)
	if id := LogID(r.Context()); id != "" {
		w.Header().Set(wire.RunHeader, id)
	}
	send.ExposeOwn(w.Header())
	f.origins.SetHeader(w.Header(), r)
	w.Header().Set("Cache-Control", "no-store") // a 410 may be cached otherwise
	if refused.reason.temporary() {
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, "relay: "+refused.text, refused.reason.status)
}

func (f *refuser) record(r *http.Request, why reason, err error) {
	f.counts[why.label].Add(1)
	if why.temporary() {
		f.log.warn(r.Context(), "relay: request refused", err, f.log.describe(r)...)
	} else {
		f.log.debug(r.Context(), "relay: request refused", r, slog.Int("status", why.status), slog.Any("cause", err))
	}
}

func (f *refuser) totals() map[string]int64 {
	totals := make(map[string]int64, len(f.counts))
	for label, count := range f.counts {
		totals[label] = count.Load()
	}
	return totals
}
