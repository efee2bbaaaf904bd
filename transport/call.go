package transport

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/hold"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/relayclient"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/resume"
	"github.com/stitch/stitch/internal/sse"
)

// A call is one RoundTrip: it makes the first connection, and puts a body together for
// a response that is a stream. Any other must cost no allocation.
type call struct {
	*config
	base http.RoundTripper
	req  *http.Request
	// opening is sent in place of req, if the rules have moved its saved cursor.
	opening *http.Request
	offer   completion.Offer
	stream  uint64 // its number in hooks, once it needs one
}

// rooms hold the candidates of an offer, for as long as its call lasts.
var rooms = sync.Pool{New: func() any { return new([8]*Rules) }}

func (c *call) do() (*http.Response, error) {
	room := rooms.Get().(*[8]*Rules)
	defer func() {
		clear(room[:])
		rooms.Put(room)
	}()
	// Before the answer, only a saved cursor and the retries of a GET depend on the protocols.
	if c.offer = c.catalog.EmptyOffer(c.req, room[:0]); request.Cursor(c.req) != "" {
		c.offer.AskAll()
	} else if request.IsGET(c.req) {
		c.offer.AskOwn()
	}
	resp, err := c.connect()
	if err != nil || resp == nil || resp.StatusCode != http.StatusOK || resp.Body == nil || c.req.Method == http.MethodHead {
		return resp, err
	}
	if c.offer.AskOwn(); !isWholeJSON(resp) {
		c.offer.AskAll()
	}
	if c.wrap(resp) && c.HoldUntilContent && c.req.Method == http.MethodPost && sse.IsStream(resp.StatusCode, resp.Header) {
		return hold.UntilContent(resp, c.catalog.Offer(c.req).ForEvents(resp.Header))
	}
	return resp, nil
}

// isWholeJSON reports whether resp is the ordinary answer of an API, which no stream resembles.
func isWholeJSON(resp *http.Response) bool {
	types := resp.Header["Content-Type"]
	return resp.ContentLength >= 0 && len(types) > 0 && sse.HasType(types[0], "application/json")
}

// connect makes the first connection, with a saved cursor where the rules want it.
func (c *call) connect() (*http.Response, error) {
	rules, _ := c.offer.Hinted()
	if rules.Resume == nil && rules.Verify == nil {
		return c.send()
	}
	cursor := resume.SavedCursor(c.req, rules)
	if cursor == "" {
		return c.send()
	}
	var obstacle *failure.Problem
	if c.opening, obstacle = resume.OpeningRequest(c.req, cursor, rules); obstacle != nil {
		if c.req.Body != nil {
			_ = c.req.Body.Close() // no transport will
		}
		return nil, newError(obstacle, c.req, position{cursor: cursor}, 0, nil)
	}
	resp, err := c.send()
	// A proxy's client gets the server's own answer, and must be left to judge it.
	if err != nil || rules.Verify == nil || request.IsForwarded(c.req) {
		return resp, err
	}
	if refusal, err := resume.VerifyFirst(resp, cursor, rules, c.IdleTimeout); err != nil {
		return nil, newError(failure.FromUser(err, ErrRejected), c.req, position{cursor: cursor}, 0, refusal.Response())
	}
	return resp, nil
}

// first returns the first request as it is sent.
func (c *call) first() *http.Request { return cmp.Or(c.opening, c.req) }

// send sends the first request: with retries, under a run's id, or just once.
func (c *call) send() (resp *http.Response, err error) {
	var id string
	if c.Relayed && c.first().Method == http.MethodPost {
		id = relayclient.StreamID(c.req)
	}
	switch rules := c.retryingRules(); {
	case id != "":
		return relayclient.Post(c.newSession(c.newReporter("")), c.base, c.first(), id, c.onStop())
	case rules != nil:
		session := c.newSession(c.newReporter(rules.Name))
		resp, err = session.Connect(c.first(), reconnect.Pace{Delay: rules.Delay}, func(resp *http.Response) reconnect.Kind { return c.sortFirst(session, resp) })
	case c.opening != nil:
		resp, err = c.base.RoundTrip(reconnect.AsOurs(c.opening))
	default:
		return c.base.RoundTrip(c.req)
	}
	if resp != nil {
		resp.Request = c.req // the mark on ours must not reach requests that are made from its context
	}
	return resp, err
}

// retryingRules returns the rules whose RetryConnect covers the request, or nil.
func (c *call) retryingRules() *Rules {
	rules, byProtocol := c.offer.Hinted()
	if !rules.RetryConnect { // the stream may be another service's
		rules = c.offer.Certain()
		byProtocol = rules != &c.Rules
	}
	if rules.RetryConnect && c.MaxAttempts >= 0 && request.IsGET(c.first()) && request.CanRewind(c.first()) &&
		(c.Endless || byProtocol || sse.Accepts(c.req.Header)) {
		return rules
	}
	return nil
}

// sortFirst sorts an answer to the first request that is no error.
func (c *call) sortFirst(session *reconnect.Session, resp *http.Response) reconnect.Kind {
	switch {
	case resp.StatusCode == http.StatusNoContent && c.NoContent == NoContentRetry:
		return reconnect.Transient
	case resp.StatusCode != http.StatusOK || resp.Body == nil || !sse.AcceptsOnly(c.req.Header):
	case sse.HasType(resp.Header.Get("Content-Type"), sse.MediaType+","+frame.LinesTypes):
	case relayclient.IsBytes(resp), c.offer.ForRecords(resp.Header, true) != nil:
	case !decode.Response(resp) || !session.OpensAsEvents(resp):
		return reconnect.Rejected // a page in place of the stream, as a balancer gives during a deploy
	}
	return reconnect.Stream
}

func (c *call) newSession(r *reporter) *reconnect.Session {
	return reconnect.NewSession(&c.settings, c.base, c.req, r)
}

func (c *call) newReporter(protocol string) *reporter {
	if c.stream == 0 {
		c.stream = streams.Add(1)
	}
	return &reporter{policy: &c.Policy, req: c.req, stream: c.stream, progress: reconnect.Progress{Protocol: protocol}}
}

// onStop returns nil unless leaving is to stop a relay's run.
func (c *call) onStop() func(error) {
	if !c.StopOnCancel {
		return nil
	}
	return c.newReporter("").stopped
}

// wrongLabels are the types that servers give a stream when nobody has told them better.
const wrongLabels = ",text/plain,text/html,application/json,application/octet-stream," + frame.LinesTypes

// mayBeMislabelled reports whether a response of another type answers a request that expects
// an event stream. What is no stream must stay as it is, so a compressed one is looked at
// only if it can hardly be anything else.
func (c *call) mayBeMislabelled(resp *http.Response) bool {
	label := resp.Header.Get("Content-Type")
	switch rules, byProtocol := c.offer.Hinted(); {
	case sse.AcceptsOnly(c.req.Header):
		return sse.HasType(label, wrongLabels)
	case isWholeJSON(resp), !sse.HasType(label, wrongLabels):
		return false
	case byProtocol && rules.MediaType == "", c.Endless && request.IsGET(c.req), sse.Accepts(c.req.Header):
		return decode.Of(resp.Header).None() || sse.HasType(label, ",text/plain")
	}
	return false
}

// wrap gives a 200 a new body, if it is a stream. It reports whether that is one of events or records.
func (c *call) wrap(resp *http.Response) bool {
	byByte := relayclient.IsBytes(resp)
	var tracker *completion.Tracker // stays nil for a relay's bytes that no protocol could claim
	if byByte || !sse.IsStream(resp.StatusCode, resp.Header) {
		tracker = c.offer.ForRecords(resp.Header, !byByte)
	}
	unlabelled := false
	if tracker == nil && !byByte {
		if unlabelled = !sse.IsStream(resp.StatusCode, resp.Header); unlabelled && !c.mayBeMislabelled(resp) {
			return false
		}
		tracker = c.offer.ForEvents(resp.Header)
	}
	if !decode.Response(resp) {
		c.newReporter("").log(slog.LevelWarn, "stitch: this stream has an unknown Content-Encoding, and is passed on as it is", "")
		return false
	}
	onStop := c.onStop()
	// A request that was made from an earlier stream's context has that stream's mark.
	if inner := bodyOf(resp); inner != nil && c.req.Context().Value(bodyKey{}) != inner {
		// Whichever transport keeps the stream stops its run if either would.
		if !inner.nesting.yieldTo(c.offer.Claim(), tracker) {
			inner.stopper.Arm(onStop)
			return !byByte
		}
		inner.session.Conn().StopTimeouts()
		if inners := inner.stopper.Disarm(); onStop == nil {
			onStop = inners
		}
	}
	b := c.newBody(resp, tracker, byByte, unlabelled)
	b.stopper.Arm(onStop)

	// The response is changed in place, since net/http fills in its trailers later.
	req := cmp.Or(resp.Request, c.req)
	resp.Body, resp.Request = b, req.WithContext(context.WithValue(req.Context(), bodyKey{}, b))
	// A proxy's client would stop at that length, and never learn of the error that follows.
	if mayBeAnothers := b.nesting.watches() || unlabelled; !mayBeAnothers || request.IsForwarded(c.req) {
		resp.ContentLength = -1
		resp.Header.Del("Content-Length")
	}
	return !byByte
}

func (c *call) newBody(resp *http.Response, tracker *completion.Tracker, byByte, unlabelled bool) *body {
	b := &body{first: resp, framer: frame.New(frame.Bytes, 0), reporter: c.newReporter(""), unlabelled: unlabelled}
	if tracker != nil {
		b.framer = tracker.NewFramer()
	}
	b.session = c.newSession(b.reporter)
	b.session.Start(resp)
	b.nesting.claim, b.nesting.tracker = c.offer.Claim(), tracker
	switch location := relayclient.EventsLocation(c.first(), resp); {
	case byByte:
		bytes := relayclient.NewBytes(b.session, tracker, c.first())
		b.resumer, b.stopper, b.nesting.tracker = bytes, bytes.Stopper(b.reporter.needsNoStop), nil
	case location != nil && tracker.Format() == frame.Events:
		events := relayclient.NewEvents(b.session, tracker, location)
		b.resumer, b.stopper = events, events.Stopper(b.reporter.needsNoStop)
	default:
		b.resumer = resume.New(b.session, tracker, resume.Options{Opening: c.opening, Endless: c.Endless, NoRerun: c.NoRerun, On204: noContentKinds[c.NoContent]})
	}
	b.reporter.start(b.resumer, unlabelled)
	return b
}
