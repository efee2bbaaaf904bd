package relay

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

// A finder serves the requests about an earlier run, which it finds by its
// location, its key or its name. It never calls the handler.
type finder struct {
	store    store.Backend
	identify func(*http.Request) (asker, error)
	isChat   func(*http.Request) bool // whether a request is at AISDK.Path
	pulse    time.Duration
	sender   *sender
	refuser  *refuser
	log      logger

	resumes atomic.Int64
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
		r = about(r, at.Stream)
		f.answer(w, r, func(who asker) error { return f.servePlaceOrChain(w, r, who, at) })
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
	who, err := f.identify(r)
	if err == nil {
		err = who.explain(serve(who))
	}
	if err != nil {
		f.refuser.refuse(w, r, err)
	}
}

// answerForName is like answer, but a name that is idle gets 204.
func (f *finder) answerForName(w http.ResponseWriter, r *http.Request, serve func(asker) error) {
	f.answer(w, r, func(who asker) error {
		err := serve(who)
		if errors.Is(err, store.ErrGone) && who.denied == nil {
			f.sender.sendNothing(w, r)
			return nil
		}
		return err
	})
}

func (f *finder) servePlace(w http.ResponseWriter, r *http.Request, who asker, at wire.Place) error {
	info, err := f.store.Describe(r.Context(), at.Stream)
	if err != nil {
		return err
	}
	// Another owner's stream must look just like one that does not exist.
	if !who.owns(info) || at.After > info.Count {
		return store.ErrGone
	}
	if info.Header == nil && info.State == store.Running && r.Method != http.MethodDelete {
		if info, err = f.awaitHeaderBriefly(r, at.Stream, info); err != nil {
			return err
		}
	}
	maps.Copy(w.Header(), sentHeader(info))

	switch format := formatOf(info); {
	case r.Method == http.MethodDelete:
		return f.stop(w, r, at.Stream)
	case info.Header == nil && info.State == store.Running:
		f.sender.sendNotYet(w, r, at, f.isChat(r))
	case at.After < info.Count || info.State == store.Running:
		f.noteResume(r, at)
		f.sender.sendFrom(w, r, at, format)
	case info.State == store.Complete:
		setMark(w.Header(), r, at, format)
		f.sender.sendNothing(w, r)
	case info.Stopped:
		setMark(w.Header(), r, at, format)
		return ErrStopped
	default:
		setMark(w.Header(), r, at, format)
		return gone.because("the stream ended partial, and has no more")
	}
	return nil
}

// awaitHeaderBriefly returns what is known of a run after a wait that no balancer would cut.
func (f *finder) awaitHeaderBriefly(r *http.Request, stream string, before store.Info) (store.Info, error) {
	if r.Method == http.MethodHead {
		return before, nil
	}
	ctx, cancel := context.WithTimeout(r.Context(), maxHeartbeatGap)
	defer cancel()
	switch info, err := f.awaitHeader(ctx, stream); {
	case err == nil && info.Owner != before.Owner:
		return info, store.ErrGone // the run was forgotten, and another owner has taken its id
	case err == nil, errors.Is(err, ErrStopped):
		return info, nil
	case ctx.Err() != nil && r.Context().Err() == nil:
		return before, nil
	default:
		return info, err
	}
}

func (f *finder) stop(w http.ResponseWriter, r *http.Request, stream string) error {
	if err := f.store.Stop(r.Context(), stream); err != nil {
		return err
	}
	f.sender.sendNothing(w, r)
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
	stream, err := f.store.FindKey(r.Context(), label)
	if err != nil {
		return err
	}
	return f.stop(w, r, stream)
}

// earlierRun returns the id of the run that a new one would join, or "".
func (f *finder) earlierRun(ctx context.Context, run store.Run) (stream string) {
	ctx, cancel := context.WithTimeout(ctx, quickAnswer)
	defer cancel()
	if run.Key != "" {
		if stream, err := f.store.FindKey(ctx, run.Key); err == nil {
			return stream
		}
	}
	if run.Request != "" { // or else the id is new
		if _, err := f.store.Describe(ctx, run.ID); err == nil {
			return run.ID
		}
	}
	return ""
}

// join answers a request whose key or id belongs to an earlier run, once that run has answered.
func (f *finder) join(w http.ResponseWriter, r *http.Request, stream string, run store.Run) {
	mismatch := func(info store.Info) error {
		switch byID := stream == run.ID; {
		case byID && (info.Owner != run.Owner || info.Request != run.Request):
			return conflict.because("this stream id is taken")
		case info.Owner != run.Owner:
			return store.ErrGone
		case info.Request != run.Request && r.Method != http.MethodGet:
			return keyReused.because("this key was used for another request")
		}
		return nil
	}
	r = about(r, stream)
	info, err := f.store.Describe(r.Context(), stream)
	if err == nil && mismatch(info) == nil && info.Header == nil {
		info, err = f.awaitHeader(r.Context(), stream)
	}
	if err == nil {
		err = mismatch(info)
	}
	if errors.Is(err, store.ErrGone) {
		err = conflict.because("the first request with this key or id was not answered with a stream; it is free again")
	}
	if err != nil {
		f.refuser.refuse(w, r, err)
		return
	}
	f.replay(w, r, stream, info)
}

// follow answers with the run that has a name, or with 204 once the name is idle.
func (f *finder) follow(w http.ResponseWriter, r *http.Request, name string) {
	f.answerForName(w, r, func(who asker) error {
		label := nameDigest(who.owner, name)
		if label == "" {
			return store.ErrGone
		}
		return poll(r.Context(), func() (done bool, err error) {
			stream, err := f.store.FindName(r.Context(), label)
			if err != nil {
				return true, err
			}
			info, err := f.awaitHeader(r.Context(), stream)
			if err == nil && !who.owns(info) {
				err = store.ErrGone
			}
			if err == nil {
				err = f.replayMessage(w, about(r, stream), stream, info)
			}
			// A run with no stream to show is not idle yet: it may still be saving its answer.
			return !errors.Is(err, store.ErrGone) && !errors.Is(err, ErrStopped), err
		})
	})
}

// serveStop answers a request to stop the runs that have a name.
func (f *finder) serveStop(w http.ResponseWriter, r *http.Request, name string) {
	r = outlastingItsClient(r)
	f.answerForName(w, r, func(who asker) error {
		err := f.stopName(r.Context(), who.owner, name)
		if err == nil {
			f.sender.sendNothing(w, r)
		}
		return err
	})
}

// stopName returns ErrGone for a name that no run can have.
func (f *finder) stopName(ctx context.Context, owner, name string) error {
	label := nameDigest(owner, name)
	if label == "" {
		return store.ErrGone
	}
	streams, err := f.store.RunsNamed(ctx, label)
	if err != nil {
		return err
	}
	return stopAll(ctx, f.store, streams)
}

func stopAll(ctx context.Context, backend store.Backend, streams []string) error {
	for _, stream := range streams {
		if err := backend.Stop(ctx, stream); err != nil {
			return err
		}
	}
	return nil
}

// awaitHeader waits until a run has become a stream. If it ends as none, the
// error is ErrStopped or ErrGone.
func (f *finder) awaitHeader(ctx context.Context, stream string) (store.Info, error) {
	f.sender.readers.Add(1)
	defer f.sender.readers.Add(-1)
	changed, release := f.store.Watch(stream)
	defer release()
	pulse := time.NewTicker(f.pulse)
	defer pulse.Stop()
	for {
		f.store.NoteReader(stream)
		info, err := f.store.Describe(ctx, stream)
		switch {
		case err != nil || info.Header != nil:
			return info, err
		case info.State != store.Running:
			return info, ErrStopped // the store forgets any other run that was never opened
		}
		select {
		case <-changed:
		case <-pulse.C:
		case <-ctx.Done():
			return info, ctx.Err()
		}
	}
}

func (f *finder) replay(w http.ResponseWriter, r *http.Request, stream string, info store.Info) {
	f.noteResume(r, wire.Place{Stream: stream})
	maps.Copy(w.Header(), sentHeader(info))
	f.sender.sendFromStart(w, r, stream, formatOf(info))
}

func (f *finder) noteResume(r *http.Request, at wire.Place) {
	if r.Method == http.MethodHead {
		return
	}
	f.resumes.Add(1)
	f.store.NoteResume(at.Stream)
	f.log.debug(r.Context(), "stream resumed", r, slog.Int64("after", at.After))
}
