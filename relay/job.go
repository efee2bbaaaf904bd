package relay

import (
	"cmp"
	"net/http"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/outline"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/relay/internal/aisdk"
	"github.com/stitch/stitch/relay/internal/upload"
)

// A job is what the relay knows of a new request before its handler runs.
type job struct {
	spec              store.Run
	owner, name, path string
	turn              aisdk.Turn

	unowned   bool // it needs an owner and has none, so its answer passes through
	picked    bool // by Options.Answers
	anyAnswer bool // its 200 is stored, whatever its type
	forStream bool // it is plainly for a stream

	// request is for protocols and the log. Its GetBody gives the body's outline.
	request *http.Request
	outline []byte
	offered *completion.Offer
}

// findable reports whether a client that got no headers can still come back to the run.
func (j *job) findable() bool { return j.spec.Chosen || j.spec.Key != "" || j.spec.Name != "" }

// pointsToAPI reports whether a request, by itself, is for an API that has a protocol of its own.
func pointsToAPI(offer completion.Offer) bool {
	rules, byProtocol := offer.Hinted()
	return byProtocol && rules.Name != ""
}

// offer asks the protocols when it is first called, which most requests that are no streams never need.
func (j *job) offer(catalog *completion.Catalog) completion.Offer {
	if j.offered == nil {
		j.offered = new(catalog.Offer(j.request))
	}
	return *j.offered
}

// An examiner asks the functions in Options about new requests.
type examiner struct {
	options *Options
	apis    *completion.Catalog // without Options.Terminal, which would hide the built-in ones
	chat    aisdk.Routes
}

// examine loads r's body. The run's ids are in r's context.
func (e examiner) examine(r *http.Request, body *upload.Body, chosenID bool) (job, error) {
	o := e.options
	who, err := o.identify(body.ForOption())
	if err != nil {
		return job{}, err
	}
	if hasLastID(r) && o.relays(who) {
		return job{}, errForeignID
	}
	if err := body.Load(who.owner); err != nil {
		return job{}, err
	}
	j := job{owner: who.owner, path: request.LogPath(r), request: body.ForProtocols(), outline: body.Outline(), unowned: !o.relays(who)}
	j.spec = store.Run{ID: StreamID(r.Context()), Mark: LogID(r.Context()), Keep: o.Keep, MaxPerOwner: o.MaxPerOwner}
	if j.unowned {
		return j, nil
	}

	turn, isTurn := e.chat.Turn(r, j.outline)
	var key string
	if j.owner != "" && r.Method != http.MethodHead {
		key = o.Key(body.ForOption())
		if isTurn && o.AISDK.allows(body.ForOption()) {
			j.name = turn.Chat
		} else if !isTurn && o.Name != nil {
			j.name = o.Name(body.ForOption())
		}
	}
	if err := cmp.Or(checkKey(key), checkName(j.name)); err != nil {
		return job{}, err
	}
	says := func(option func(*http.Request) bool) bool { return option != nil && option(body.ForOption()) }

	j.turn = turn
	j.spec.Chosen = chosenID
	j.spec.Owner = ownerDigest(j.owner)
	j.spec.Key, j.spec.Name = labelDigest(j.owner, key), labelDigest(j.owner, j.name)
	j.spec.Alone = o.Overlap == OverlapRefuse && j.name != ""
	j.spec.Bare = isGoogleSDK(r) || says(o.Bare)
	if key != "" || chosenID {
		j.spec.Request = requestDigest(r, body.Pieces())
	}
	j.picked = r.Method != http.MethodHead && says(o.Answers)
	// A client that chose the id comes back for its answer. If that were not kept, its SDK would pay again.
	j.anyAnswer = j.picked || (chosenID && r.Method == http.MethodPost && pointsToAPI(e.apis.Offer(j.request)))
	j.forStream = j.findable() || isTurn || j.anyAnswer || sse.Accepts(r.Header)
	// With any of these a stopped stream can be complete, so the run must decide. Others are partial at once.
	j.spec.Grace = o.StopGrace > 0 || o.Terminal != nil || len(o.Protocols) > 0 || isTurn || j.anyAnswer
	// A call of a model is both. To know one the body must be parsed, so that comes last.
	if (!j.forStream || !j.spec.Grace) && (asksGoogleForStream(r) || outline.AsksForStream(j.outline)) {
		j.forStream, j.spec.Grace = true, true
	}
	j.forStream = j.forStream || says(o.ExpectStream)
	return j, nil
}

// isGoogleSDK reports whether r's client fails on any line that is not data.
func isGoogleSDK(r *http.Request) bool { return r.Header.Get("X-Goog-Api-Client") != "" }

// asksGoogleForStream knows how Google's APIs are asked, where others have "stream": true in the body.
func asksGoogleForStream(r *http.Request) bool {
	alt, _ := rawParam(r.URL, "alt")
	return alt == "sse"
}
