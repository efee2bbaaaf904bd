package relay

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"sync/atomic"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/aisdk"
	"github.com/stitch/stitch/relay/internal/event"
	"github.com/stitch/stitch/relay/internal/send"
)

// A finder serves the requests about an earlier run, which it finds by its location, its key or its
// name. It never calls the handler. Ids, keys and names can all be used again, so it looks a run
// up once, checks who may have that run, and from then on uses only the run's own handle.
type finder struct {
	options *Options
	store   store.Backend
	chat    aisdk.Routes
	sender  *send.Sender
	refuser *refuser
	log     logger

	resumes atomic.Int64
}

// found is a run that has been looked up.
type found struct {
	store.Stream
	info store.Info
	ids  ids
	// shownAs is the id in its clients' places: its own, or its chain's.
	shownAs string
}

func (f *finder) find(ctx context.Context, id string) (*found, error) {
	stream, info, err := f.store.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	return &found{Stream: stream, info: info, ids: idsOf(id, info.Mark), shownAs: id}, nil
}

// chain returns the run together with the earlier runs of its message, for a reader who has the first from events.
func (f *finder) chain(ctx context.Context, run *found, from int64) (*found, error) {
	chain := aisdk.NewChain(f.store, run.Stream, from)
	info, err := chain.Describe(ctx)
	return &found{Stream: chain, info: info, ids: run.ids, shownAs: aisdk.ChainID(run.ids.stream)}, err
}

func (run *found) source() send.Source {
	return send.Source{Stream: run.Stream, ID: run.shownAs, Run: run.ids.mark, Format: send.FormatOf(run.info)}
}

func (run *found) awaitsHeader() bool {
	return run.info.Header == nil && run.info.State == store.Running
}

// serve answers r if it is a resume or a stop, and reports whether it was.
func (f *finder) serve(w http.ResponseWriter, r *http.Request) bool {
	if r.Method == http.MethodDelete {
		r = outlastingItsClient(r)
	}
	at, err := placeOf(r)
	key, hasKey := rawParam(r.URL, keyParam)
	switch {
	case err != nil:
		f.refuser.refuse(w, r, err)
	case at.Stream != "":
		r = about(r, idsOf(at.Stream, ""))
		f.answer(w, r, func(who asker) error { return f.servePlace(w, r, who, at) })
	case hasKey && r.Method == http.MethodDelete:
		f.answer(w, r, func(who asker) error { return f.stopKey(w, r, who, key) })
	default:
		return false
	}
	return true
}

// outlastingItsClient is for a stop: a page may be closed right after it has sent one.
func outlastingItsClient(r *http.Request) *http.Request {
	return r.WithContext(context.WithoutCancel(r.Context()))
}

// answer finds out who is asking, and refuses r if that or serve fails.
func (f *finder) answer(w http.ResponseWriter, r *http.Request, serve func(asker) error) {
	who, err := f.options.identify(r)
	if err == nil {
		err = who.explain(serve(who))
	}
	if err != nil {
		f.refuser.refuse(w, r, err)
	}
}

func (f *finder) servePlace(w http.ResponseWriter, r *http.Request, who asker, at wire.Place) error {
	run, err := f.findPlace(r, who, at)
	if errors.Is(err, store.ErrGone) {
		return f.notFound(w, r, who, at.Stream)
	}
	if err != nil {
		return err
	}
	r = about(r, run.ids)
	if r.Method == http.MethodDelete {
		err = f.stop(w, r, run)
	} else {
		err = f.resume(w, r, run, at.After)
	}
	if err != nil {
		f.refuser.refuse(w, r, err)
	}
	return nil
}

// findPlace returns ErrGone for another owner's stream too, which must look just like one that does not exist.
func (f *finder) findPlace(r *http.Request, who asker, at wire.Place) (*found, error) {
	mark, hasMark := rawParam(r.URL, wire.RunParam)
	admit := func(id string) (*found, error) {
		run, err := f.find(r.Context(), id)
		if err == nil && (!who.mayOpen(run.info) || (hasMark && mark != run.ids.mark)) {
			return nil, store.ErrGone
		}
		return run, err
	}
	run, err := admit(at.Stream)
	if !errors.Is(err, store.ErrGone) {
		return run, err
	}
	run, err = admit(aisdk.ChainID(at.Stream))
	if err != nil || r.Method == http.MethodDelete { // a stop needs no earlier run
		return run, err
	}
	return f.chain(r.Context(), run, at.After)
}

// notFound returns ErrGone, unless the store fails. The request may have overtaken the POST that chooses the id.
func (f *finder) notFound(w http.ResponseWriter, r *http.Request, who asker, id string) error {
	addMissing(w.Header(), f.chat.Header(r))
	_, knowsRun := rawParam(r.URL, wire.RunParam)
	if r.Method == http.MethodDelete && !knowsRun && f.options.relays(who) {
		if err := f.store.StopEarly(r.Context(), id, ownerDigest(who.owner)); err != nil {
			return err
		}
	}
	return store.ErrGone
}

func (f *finder) resume(w http.ResponseWriter, r *http.Request, run *found, after int64) error {
	if run.awaitsHeader() && after > 0 {
		return store.ErrGone // a header is stored before any event is shown
	}
	if run.awaitsHeader() && r.Method != http.MethodHead {
		if err := f.awaitHeaderBriefly(r.Context(), run); err != nil {
			return err
		}
	}
	addStoredHeader(w.Header(), run.info)
	info, source := run.info, run.source()
	switch {
	case run.awaitsHeader():
		addMissing(w.Header(), f.chat.Header(r))
		f.sender.NotYet(w, r, source)
		return nil
	case (after == 0 || info.Bare) && hasPlace(r) && run.isRaw(r.Context()):
		source.Mark(w.Header(), r, after)
		return gone.because("the stream is not SSE, so it has no places to resume at")
	case after < info.Count || info.State == store.Running: // the reader may be ahead of the store
		f.noteResume(r, run, after)
		f.sender.From(w, r, source, after)
		return nil
	}
	source.Mark(w.Header(), r, after)
	switch {
	case info.State == store.Complete && after == info.Count:
		f.sender.NoContent(w, r)
		return nil
	case info.Stopped:
		return ErrStopped
	}
	return gone.because("the stream has ended, and has nothing at that place")
}

// isRaw reports whether the stream's body turned out not to be SSE. A client that
// goes by ids is then still at its start, however much it has had. One that counts
// the events of a bare stream has a number that is not the store's.
func (run *found) isRaw(ctx context.Context) bool {
	if run.info.ByByte || run.info.Count == 0 {
		return false
	}
	page, err := run.Read(ctx, 0)
	if err != nil || len(page.Events) == 0 {
		return false
	}
	_, raw := event.Raw(page.Events[0])
	return raw
}

// awaitHeader waits until a run has become a stream, or has been stopped. If it ends in any other way, the error is ErrGone.
func (f *finder) awaitHeader(ctx context.Context, run *found) error {
	if !run.awaitsHeader() {
		return nil
	}
	info, err := f.sender.AwaitHeader(ctx, run.Stream)
	if err == nil {
		run.info = info
	}
	return err
}

// awaitHeaderBriefly gives up, with no error, before any balancer would.
func (f *finder) awaitHeaderBriefly(request context.Context, run *found) error {
	ctx, cancel := context.WithTimeout(request, send.MaxHeartbeatGap)
	defer cancel()
	err := f.awaitHeader(ctx, run)
	if ctx.Err() != nil && request.Err() == nil {
		return nil
	}
	return err
}

func (f *finder) stop(w http.ResponseWriter, r *http.Request, run *found) error {
	if err := run.Stop(r.Context()); err != nil {
		return err
	}
	f.sender.NoContent(w, r)
	return nil
}

func (f *finder) stopKey(w http.ResponseWriter, r *http.Request, who asker, escaped string) error {
	key, err := url.QueryUnescape(escaped)
	if err != nil {
		return badRequest.because(keyParam + " is not escaped as a query's value")
	}
	if err := checkKey(key); err != nil {
		return err
	}
	label := labelDigest(who.owner, key)
	if label == "" {
		return store.ErrGone
	}
	id, err := f.store.FindKey(r.Context(), label)
	if err != nil {
		return err
	}
	run, err := f.findOwn(r.Context(), id, who.owner)
	if err != nil {
		return err
	}
	return f.stop(w, r, run)
}

// findOwn is for an id to which an owner's key or name points. Another may have chosen it since.
func (f *finder) findOwn(ctx context.Context, id, owner string) (*found, error) {
	run, err := f.find(ctx, id)
	if err == nil && run.info.Owner != ownerDigest(owner) {
		return nil, store.ErrGone
	}
	return run, err
}

// earlierRun returns the id of the run that a new one would join, or "".
func (f *finder) earlierRun(ctx context.Context, spec store.Run) (id string) {
	ctx, cancel := context.WithTimeout(ctx, quickAnswer)
	defer cancel()
	if spec.Key != "" {
		if id, err := f.store.FindKey(ctx, spec.Key); err == nil {
			return id
		}
	}
	if spec.Chosen {
		if _, err := f.find(ctx, spec.ID); err == nil {
			return spec.ID
		}
	}
	return ""
}

// join answers a request whose key or id belongs to an earlier run, once that run has answered.
func (f *finder) join(w http.ResponseWriter, r *http.Request, id string, spec store.Run) {
	run, err := f.findRepeated(r, id, spec)
	if err == nil {
		r = about(r, run.ids)
		err = f.awaitHeader(r.Context(), run)
	}
	switch {
	case errors.Is(err, store.ErrGone):
		f.refuser.refuse(w, r, conflict.because("the first request with this key or id was not answered with a stream"))
	case err != nil:
		f.refuser.refuse(w, r, err)
	case run.info.Header == nil:
		f.refuser.refuse(w, r, ErrStopped)
	default:
		f.replay(w, r, run)
	}
}

// findRepeated returns the run with an id, if r repeats its request.
func (f *finder) findRepeated(r *http.Request, id string, spec store.Run) (*found, error) {
	run, err := f.find(r.Context(), id)
	switch byID := id == spec.ID; {
	case byID && errors.Is(err, store.ErrGone):
		return nil, gone.because("the run with this id has lost its stream")
	case err != nil:
		return nil, err
	case byID && (run.info.Owner != spec.Owner || run.info.Request != spec.Request):
		return nil, conflict.because("this stream id is taken")
	case run.info.Owner != spec.Owner:
		return nil, store.ErrGone
	case run.info.Request != spec.Request && r.Method != http.MethodGet:
		return nil, keyReused.because("this key was used for another request")
	}
	return run, nil
}

func (f *finder) replay(w http.ResponseWriter, r *http.Request, run *found) {
	f.noteResume(r, run, 0)
	addStoredHeader(w.Header(), run.info)
	f.sender.FromStart(w, r, run.source())
}

func (f *finder) noteResume(r *http.Request, run *found, after int64) {
	if r.Method == http.MethodHead {
		return
	}
	f.resumes.Add(1)
	run.NoteResume()
	f.log.debug(r.Context(), "stream resumed", r, slog.Int64("after", after))
}
