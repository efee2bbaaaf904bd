package relay

import (
	"bytes"
	"cmp"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

// quickAnswer is how long a client is kept waiting for a store that is down,
// where no work is at stake.
const quickAnswer = 3 * time.Second

// A job is what the relay knows of a new request before its handler runs.
type job struct {
	spec        store.Run
	owner, name string
	chatTurn    bool // it is a POST to AISDK.Path
	chosenID    bool // by the client
	anyAnswer   bool // Options.Answers picked it
	forStream   bool // it is plainly for a stream

	continues   *chatMessage  // that a chat's turn adds to
	judged      *http.Request // the request, for Options.Protocols
	logID, path string
	described   []slog.Attr // the request, for the log
}

// findable reports whether a client that got no headers can still come back to the run.
func (j *job) findable() bool { return j.chosenID || j.spec.Key != "" || j.spec.Name != "" }

// A starter serves the requests that ask for no earlier stream.
type starter struct {
	*shared
	next    http.Handler
	chat    *chatRoutes
	runs    *runSet
	bodies  *bodyBudget
	finder  *finder
	sender  *sender
	refuser *refuser
}

// start runs the handler, or joins the run that has the request's key or id.
func (s *starter) start(w http.ResponseWriter, r *http.Request) {
	chosen, err := chosenID(r)
	if err != nil {
		s.refuser.refuse(w, r, err)
		return
	}
	id := chosen
	if chosen == "" {
		id = wire.NewStreamID()
	}
	r = about(r, id)

	c, takenBy, err := s.admit(w, r, chosen != "")
	switch {
	case err != nil:
		s.refuser.refuse(w, r, err)
	case takenBy != "":
		s.finder.join(w, r, takenBy, c.run.job.spec)
	default:
		s.log.debug(c.run.ctx, "stream started", r)
		go c.serve(s.next, c.request())
		defer keepUploads(r, c)
		s.attend(w, r, c)
	}
}

// keepUploads stops net/http from removing the files of a form that middleware has
// parsed, if the handler still runs. The call removes them, by its own copy of the form.
func keepUploads(r *http.Request, c *call) {
	select {
	case <-c.returned:
	default:
		if r.MultipartForm != nil {
			r.MultipartForm.File = nil
		}
	}
}

// admit prepares a call of the handler. If it returns an error, or the id of a
// stream that the request joins, the call must not be made.
func (s *starter) admit(w http.ResponseWriter, r *http.Request, chosenID bool) (c *call, takenBy string, err error) {
	body := &requestBody{w: w, request: r, limit: s.options.MaxRequestSize, budget: s.bodies}
	admitted := false // stays so if a function in Options panics
	defer func() {
		if !admitted {
			body.cleanUp()
		}
	}()

	j, err := s.examine(r, body, chosenID)
	if err != nil {
		return nil, "", err
	}
	run := newRun(r.Context(), j, s.shared)
	c = &call{run: run, response: newResponse(w, r, run), body: body, runs: s.runs, returned: make(chan struct{})}
	run.onStop = c.response.stopped
	if err := s.runs.add(run); err != nil {
		// A drain refuses new work, and a request that joins a run is none.
		if takenBy = s.finder.earlierRun(r.Context(), j.spec); takenBy != "" {
			return c, takenBy, nil
		}
		return nil, "", err
	}
	if j.forStream {
		takenBy, err = beginInTurn(r.Context(), run)
	}
	admitted = err == nil && takenBy == ""
	if !admitted {
		s.runs.remove(run)
	}
	return c, takenBy, err
}

// examine loads the body, and asks the functions in Options about the request.
func (s *starter) examine(r *http.Request, body *requestBody, chosenID bool) (job, error) {
	o := s.options
	who, err := o.identify(body.forOption())
	if err != nil {
		return job{}, err
	}
	j := job{owner: who.owner, chosenID: chosenID, chatTurn: s.chat.isTurn(r), path: request.LogPath(r), described: s.log.describe(r)}
	if err := body.load(j.owner); err != nil {
		return j, err
	}
	fields := outline(body.pieces)
	if len(o.Protocols) > 0 {
		j.judged = body.forProtocols(fields)
	}
	if j.chatTurn {
		j.continues = continuedMessage(fields)
	}
	var key string
	if j.owner != "" && r.Method != http.MethodHead {
		key = o.Key(body.forOption())
		j.name = s.nameOf(body, fields, j.chatTurn)
	}
	if err := cmp.Or(checkKey(key), checkName(j.name)); err != nil {
		return j, err
	}

	j.anyAnswer = o.Answers != nil && r.Method != http.MethodHead && o.Answers(body.forOption())
	j.spec = store.Run{
		ID:    StreamID(r.Context()),
		Owner: ownerDigest(j.owner),
		Key:   labelDigest(j.owner, key),
		Name:  labelDigest(j.owner, j.name),
		Bare:  o.Bare != nil && o.Bare(body.forOption()),
		// With any of these a stopped stream can be complete, so the run must decide.
		Grace:       o.StopGrace > 0 || o.Terminal != nil || len(o.Protocols) > 0 || j.chatTurn || j.anyAnswer,
		Alone:       o.Overlap == OverlapRefuse && j.name != "",
		Keep:        o.Keep,
		MaxPerOwner: o.MaxPerOwner,
	}
	j.logID = logID(j.spec.ID)
	if key != "" || chosenID {
		j.spec.Request = requestDigest(r, body.pieces)
	}
	j.forStream = j.findable() || j.chatTurn || j.anyAnswer || sse.Accepts(r.Header) || asksForStream(fields) ||
		(o.ExpectStream != nil && o.ExpectStream(body.forOption()))
	return j, nil
}

func (s *starter) nameOf(body *requestBody, fields []byte, chatTurn bool) string {
	switch {
	case chatTurn:
		return s.chat.nameOf(body.forOption(), fields)
	case s.options.Name != nil:
		return s.options.Name(body.forOption())
	}
	return ""
}

// asksForStream reports whether a body is JSON with "stream": true. That is how
// the SDKs of LLM APIs ask, while their Accept header says application/json.
func asksForStream(body []byte) bool {
	var fields struct {
		Stream bool `json:"stream"`
	}
	return bytes.Contains(body, []byte(`"stream"`)) && json.Unmarshal(body, &fields) == nil && fields.Stream
}

// attend is the first client's side of a call. It does not return while the
// handler may still write to w.
func (s *starter) attend(w http.ResponseWriter, r *http.Request, c *call) {
	s.awaitDecision(r, c)
	switch c.response.mode {
	case streaming:
		replaceHeader(w.Header(), c.response.streamHeader)
		s.sender.sendFromStart(w, r, c.run.job.spec.ID, c.response.format)
	case refused:
		s.refuser.refuse(w, r, c.run.writeErr())
	default:
		select {
		case <-c.returned:
		case <-r.Context().Done():
			c.run.cancel(nil) // as it would be with no relay
			<-c.returned
		}
		if c.panicked != nil {
			panic(c.panicked)
		}
	}
}

func (s *starter) awaitDecision(r *http.Request, c *call) {
	leave := func() {}
	if c.run.job.forStream {
		leave = showPresence(s.store, c.run.job.spec.ID, s.options.pulse())
	}
	select {
	case <-c.response.decided:
	case <-r.Context().Done():
	}
	leave()

	select {
	case <-c.response.decided:
	default:
		if !c.run.job.findable() {
			c.run.fail(ErrAbandoned)
		}
		<-c.response.decided
	}
}
