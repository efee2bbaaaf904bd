package relay

import (
	"context"
	"errors"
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
	store   store.Backend
	owner   func(*http.Request) string
	pulse   time.Duration
	sender  *sender
	refuser *refuser

	resumes atomic.Int64
}

// serve answers r if it is a resume or a stop, and reports whether it was.
func (f *finder) serve(w http.ResponseWriter, r *http.Request) bool {
	if r.Method == http.MethodDelete {
		// A page may be closed right after it has sent a stop.
		r = r.WithContext(context.WithoutCancel(r.Context()))
	}
	at, err := placeOf(r)
	key, hasKey := rawParam(r.URL, keyParam)
	switch {
	case err != nil:
	case at.Stream != "":
		err = f.servePlace(w, r, at)
	case hasKey && r.Method == http.MethodDelete:
		err = f.stopKey(w, r, key)
	default:
		return false
	}
	if err != nil {
		f.refuser.refuse(w, r, err)
	}
	return true
}

func (f *finder) servePlace(w http.ResponseWriter, r *http.Request, at wire.Place) error {
	info, err := f.store.Describe(r.Context(), at.Stream)
	if err != nil {
		return err
	}
	// Another owner's stream must look just like one that does not exist.
	if info.Owner != ownerDigest(f.owner(r)) || info.Header == nil || at.After > info.Count {
		return store.ErrGone
	}
	maps.Copy(w.Header(), info.Header.Clone())

	switch {
	case r.Method == http.MethodDelete:
		if err := f.store.Stop(r.Context(), at.Stream); err != nil {
			return err
		}
		f.sender.sendNothing(w, r)
	case at.After < info.Count || info.State == store.Running:
		f.resumes.Add(1)
		f.sender.sendFrom(w, r, at, info.Bare)
	case info.State == store.Complete:
		setMark(w.Header(), r, at)
		f.sender.sendNothing(w, r)
	default:
		setMark(w.Header(), r, at)
		return gone.because("the stream ended partial, and has no more")
	}
	return nil
}

func (f *finder) stopKey(w http.ResponseWriter, r *http.Request, escaped string) error {
	key, err := url.QueryUnescape(escaped)
	if err != nil {
		return badRequest.because(keyParam + " is not escaped as a query's value")
	}
	if err := checkKey(key); err != nil {
		return err
	}
	label := labelDigest(f.owner(r), key)
	if label == "" {
		return store.ErrGone
	}
	stream, err := f.store.FindKey(r.Context(), label)
	if err != nil {
		return err
	}
	if err := f.store.Stop(r.Context(), stream); err != nil {
		return err
	}
	f.sender.sendNothing(w, r)
	return nil
}

// join answers a request whose key belongs to an earlier run, once that run has answered.
func (f *finder) join(w http.ResponseWriter, r *http.Request, stream, request string) {
	info, err := f.store.Describe(r.Context(), stream)
	if err == nil && info.Request != request && r.Method != http.MethodGet {
		err = keyReused.because("this key was used for another request")
	}
	if err == nil && info.Header == nil {
		info, err = f.awaitHeader(r.Context(), stream)
	}
	if errors.Is(err, store.ErrGone) {
		err = keyFreed.because("the request that had this key was not answered with a stream; the key is free again")
	}
	if err != nil {
		f.refuser.refuse(w, r, err)
		return
	}
	f.replay(w, r, stream, info)
}

// follow answers with the run that has a name, or with 204 once the name is idle.
func (f *finder) follow(w http.ResponseWriter, r *http.Request, name string) {
	owner := f.owner(r)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		stream, err := f.findName(r.Context(), owner, name)
		if errors.Is(err, store.ErrGone) {
			f.sender.sendNothing(w, r)
			return
		}
		var info store.Info
		if err == nil {
			info, err = f.awaitHeader(r.Context(), stream)
		}
		if err == nil {
			f.replay(w, r, stream, info)
			return
		}
		if !errors.Is(err, store.ErrGone) {
			f.refuser.refuse(w, r, err)
			return
		}
		// The run has no stream to show, but is not idle: it may still be saving its answer.
		select {
		case <-time.After(pause):
		case <-r.Context().Done():
			f.refuser.refuse(w, r, r.Context().Err())
			return
		}
	}
}

func (f *finder) stopName(ctx context.Context, owner, name string) error {
	stream, err := f.findName(ctx, owner, name)
	if errors.Is(err, store.ErrGone) {
		return nil
	}
	if err != nil {
		return err
	}
	return f.store.Stop(ctx, stream)
}

// findName returns ErrGone for a name that is idle, is another owner's, or could never be given.
func (f *finder) findName(ctx context.Context, owner, name string) (stream string, err error) {
	if owner == "" || name == "" || checkName(name) != nil {
		return "", store.ErrGone
	}
	return f.store.FindName(ctx, labelDigest(owner, name))
}

// awaitHeader waits until a run has become a stream. It returns ErrGone if the run ends as none.
func (f *finder) awaitHeader(ctx context.Context, stream string) (store.Info, error) {
	changed, release := f.store.Watch(stream)
	defer release()
	pulse := time.NewTicker(f.pulse)
	defer pulse.Stop()
	for {
		f.store.NoteReader(stream)
		info, err := f.store.Describe(ctx, stream)
		if err != nil || info.Header != nil {
			return info, err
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
	f.resumes.Add(1)
	maps.Copy(w.Header(), info.Header.Clone())
	f.sender.sendFromStart(w, r, stream, info.Bare)
}
