package relay

import (
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/send"
	"github.com/stitch/stitch/relay/internal/upload"
)

// A starter serves the requests that ask for no earlier stream.
type starter struct {
	*shared
	next     http.Handler
	examiner examiner
	runs     *runSet
	bodies   *upload.Budget
	finder   *finder
	sender   *send.Sender
	refuser  *refuser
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
	r = about(r, ids{id, newMark()})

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
	body := upload.New(w, r, s.options.MaxRequestSize, s.bodies)
	admitted := false // stays so if a function in Options or a protocol panics
	defer func() {
		if !admitted {
			body.CleanUp()
		}
	}()

	j, err := s.examiner.examine(r, body, chosenID)
	if err != nil {
		return nil, "", err
	}
	run := newRun(r.Context(), j, s.shared)
	c = &call{run: run, response: newResponse(w, run), body: body, runs: s.runs, returned: make(chan struct{})}
	run.onCutShort = c.response.cutShort
	if err := s.runs.add(run); err != nil {
		// A drain refuses new work, and a request that joins a run is none.
		if takenBy = s.finder.earlierRun(r.Context(), j.spec); takenBy != "" {
			return c, takenBy, nil
		}
		return nil, "", err
	}
	defer func() {
		if !admitted {
			s.runs.remove(run)
		}
	}()
	if j.forStream {
		takenBy, err = beginInTurn(r.Context(), run, s.runs)
	}
	admitted = err == nil && takenBy == ""
	return c, takenBy, err
}

// attend is the first client's side of a call. It does not return while the
// handler may still write to w.
func (s *starter) attend(w http.ResponseWriter, r *http.Request, c *call) {
	s.awaitDecision(r, c)
	switch spec := &c.run.job.spec; c.response.mode {
	case streaming:
		replaceHeader(w.Header(), c.response.streamHeader)
		s.sender.FromStart(w, r, send.Source{
			Stream: c.run.producer.Stream(), ID: spec.ID, Run: spec.Mark, Format: c.response.format, Shortcut: &c.run.shortcut,
		})
	case refused:
		s.refuser.refuse(w, r, c.response.refusal)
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

// awaitDecision waits for the handler's header. Meanwhile the client counts as a reader.
func (s *starter) awaitDecision(r *http.Request, c *call) {
	var pulse <-chan time.Time
	if c.run.job.forStream {
		ticker := time.NewTicker(s.options.pulse())
		defer ticker.Stop()
		pulse = ticker.C
	}
	for {
		select {
		case <-c.response.decided:
			return
		case <-pulse:
			c.run.producer.Stream().NoteReader()
		case <-r.Context().Done():
			if !c.response.isDecided() && !c.run.job.findable() {
				c.run.fail(ErrAbandoned)
			}
			<-c.response.decided
			return
		}
	}
}
