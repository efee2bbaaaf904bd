package relay

import (
	"context"
	"errors"
	"net/http"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/aisdk"
)

// names serves the requests that find a run by its name, those of the AI SDK's routes among them.
type names struct {
	finder     *finder
	protection http.CrossOriginProtection
}

// serveChat answers r if it follows or stops a chat, and reports whether it does.
func (n *names) serveChat(w http.ResponseWriter, r *http.Request) bool {
	f := n.finder
	switch chat, action := f.chat.Match(r); {
	case action == aisdk.None:
		return false
	case action == aisdk.Stop && !f.sender.Origins.Allows(r) && n.protection.Check(r) != nil:
		f.refuser.refuse(w, r, forbidden.because("a page of another origin may not stop a chat, unless the relay allows that origin"))
	case !f.options.AISDK.allows(r):
		f.sender.NoContent(w, r)
	case action == aisdk.Follow:
		n.follow(w, r, chat)
	default:
		r = outlastingItsClient(r)
		n.answer(w, r, func(who asker) error {
			err := n.stop(r.Context(), who.owner, chat)
			if err == nil {
				f.sender.NoContent(w, r)
			}
			return err
		})
	}
	return true
}

// answer is like the finder's, but a name that is idle gets 204.
func (n *names) answer(w http.ResponseWriter, r *http.Request, serve func(asker) error) {
	n.finder.answer(w, r, func(who asker) error {
		err := serve(who)
		if errors.Is(err, store.ErrGone) && who.denied == nil {
			n.finder.sender.NoContent(w, r)
			return nil
		}
		return err
	})
}

// stop returns ErrGone for a name that no run can have.
func (n *names) stop(ctx context.Context, owner, name string) error {
	label := nameDigest(owner, name)
	if label == "" {
		return store.ErrGone
	}
	ids, err := n.finder.store.RunsNamed(ctx, label)
	if err != nil {
		return err
	}
	return stopAll(ctx, n.finder.store, ownerDigest(owner), ids)
}

// follow answers with the run that has a name, or with 204 once the name is idle.
func (n *names) follow(w http.ResponseWriter, r *http.Request, name string) {
	n.answer(w, r, func(who asker) error {
		if hasLastID(r) {
			return errForeignID
		}
		label := nameDigest(who.owner, name)
		if label == "" {
			return store.ErrGone
		}
		return poll(r.Context(), func() (done bool, err error) {
			id, err := n.finder.store.FindName(r.Context(), label)
			if err != nil {
				return true, err
			}
			run, err := n.finder.findOwn(r.Context(), id, who.owner)
			if err == nil {
				err = n.replay(w, about(r, run.ids), run)
			}
			// A run with no stream to show is not idle yet: it may still be saving its answer.
			return !errors.Is(err, store.ErrGone), err
		})
	})
}

// replay answers a follower with a run, after the earlier runs of its message if it has any.
//
// A follower has no location to come back to, and takes a 202 for an empty stream. So if the run is
// long without a header, the stream begins anyway, and heartbeats keep it open. It is then
// shown as a chain, since only the header will tell whether it has earlier runs.
func (n *names) replay(w http.ResponseWriter, r *http.Request, run *found) error {
	f := n.finder
	chatHeader, await := f.chat.Header(r), f.awaitHeaderBriefly
	if chatHeader == nil && f.options.Answers != nil {
		await = f.awaitHeader // it may be no event stream
	}
	if err := await(r.Context(), run); err != nil {
		return err
	}
	if run.info.Header == nil && !run.awaitsHeader() {
		return store.ErrGone
	}
	if run.awaitsHeader() || run.info.Header[aisdk.EarlierHeader] != nil {
		switch chain, err := f.chain(r.Context(), run, 0); {
		case err == nil:
			run = chain
		case errors.Is(err, store.ErrGone) && !run.awaitsHeader():
			w.Header().Set(wire.ContinuesHeader, "true")
		default:
			return err
		}
	}
	addMissing(w.Header(), chatHeader)
	f.replay(w, r, run)
	return nil
}
