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
	"github.com/stitch/stitch/internal/record"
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
	// Protocols allocate at their own paths, so each is asked as late as can be. Before the
	// answer, only a saved cursor and the retries of a GET depend on them.
	var offer completion.Offer
	hasCursor := request.Cursor(c.req) != ""
	askedOwn := hasCursor || request.IsGET(c.req)
	if askedOwn {
		offer = c.catalog.OwnOffer(c.req, room[:0])
	}
	if hasCursor {
		offer = offer.WithBuiltins(c.req)
	}
	var resp *http.Response
	var err error
	if askedOwn {
		resp, err = c.connectBy(offer)
	} else {
		resp, err = c.send()
	}
	if err != nil || resp == nil || resp.StatusCode != http.StatusOK || resp.Body == nil || c.req.Method == http.MethodHead {
		return resp, err
	}
	if !askedOwn {
		offer = c.catalog.OwnOffer(c.req, room[:0])
	}
	if !hasCursor && !isWholeJSON(resp) {
		offer = offer.WithBuiltins(c.req)
	}
	if c.wrap(resp, offer) && c.HoldUntilContent && c.req.Method == http.MethodPost {
		return hold.UntilContent(resp, c.catalog.ForEvents(c.req, resp.Header))
	}
	return resp, nil
}

// isWholeJSON reports whether resp is the ordinary answer of an API, which no stream resembles.
func isWholeJSON(resp *http.Response) bool {
	types := resp.Header["Content-Type"]
	return resp.ContentLength >= 0 && len(types) > 0 && record.HasType(types[0], "application/json")
}

// connectBy makes the first connection by the rules that the request points to.
func (c *call) connectBy(offer completion.Offer) (*http.Response, error) {
	rules, byProtocol := offer.Hinted()
	var cursor string
	if rules.Resume != nil || rules.Verify != nil {
		cursor = resume.SavedCursor(c.req, rules)
	}
	if cursor != "" {
		var obstacle *failure.Problem
		if c.opening, obstacle = resume.OpeningRequest(c.req, cursor, rules); obstacle != nil {
			if c.req.Body != nil {
				_ = c.req.Body.Close() // no transport will
			}
			return nil, newError(obstacle, c.req, position{cursor: cursor}, 0, nil)
		}
	}
	var resp *http.Response
	var err error
	switch certain := offer.Certain(); {
	case c.retriesConnect(rules, byProtocol):
		resp, err = c.sendWithRetries(rules, offer)
	case c.retriesConnect(certain, certain != &c.Rules): // the stream may be another service's
		resp, err = c.sendWithRetries(certain, offer)
	default:
		resp, err = c.send()
	}
	// A proxy's client gets the server's own answer, and must be left to judge it.
	if err != nil || cursor == "" || rules.Verify == nil || request.IsForwarded(c.req) {
		return resp, err
	}
	if err := resume.VerifyFirst(resp, cursor, rules); err != nil {
		var refusal *http.Response
		if sse.IsStream(resp.StatusCode, resp.Header) {
			reconnect.Discard(resp)
		} else {
			refusal = reconnect.ReadRefusal(resp, c.IdleTimeout).Response()
		}
		return nil, newError(failure.FromUser(err, ErrRejected), c.req, position{cursor: cursor}, 0, refusal)
	}
	return resp, nil
}

// first returns the first request as it is sent.
func (c *call) first() *http.Request { return cmp.Or(c.opening, c.req) }

// retriesConnect reports whether Rules.RetryConnect covers the request.
func (c *call) retriesConnect(rules *Rules, byProtocol bool) bool {
	return rules.RetryConnect && c.MaxAttempts >= 0 && request.IsGET(c.first()) && request.CanRewind(c.first()) &&
		(c.Endless || byProtocol || sse.Accepts(c.req.Header))
}

func (c *call) sendWithRetries(rules *Rules, offer completion.Offer) (*http.Response, error) {
	session := reconnect.NewSession(&c.settings, c.base, c.req, c.newVoice(rules.Name))
	return c.asCallers(session.Connect(c.first(), reconnect.Pace{Delay: rules.Delay}, func(resp *http.Response) reconnect.Kind {
		switch {
		case resp.StatusCode == http.StatusNoContent && c.NoContent == NoContentRetry:
			return reconnect.Transient
		case resp.StatusCode != http.StatusOK || resp.Body == nil || !sse.AcceptsOnly(c.req.Header):
		case sse.IsStream(resp.StatusCode, resp.Header), relayclient.IsBytes(resp):
		case record.HasType(resp.Header.Get("Content-Type"), record.LinesTypes), offer.ForRecords(resp.Header) != nil:
		case !decode.Response(resp) || !session.OpensAsEvents(resp):
			return reconnect.Rejected // a page in place of the stream, as a balancer gives during a deploy
		}
		return reconnect.Stream
	}))
}

// send sends the first request once.
func (c *call) send() (*http.Response, error) {
	if c.Relayed && c.first().Method == http.MethodPost {
		if id := relayclient.StreamID(c.req); id != "" {
			session := reconnect.NewSession(&c.settings, c.base, c.req, c.newVoice(""))
			return relayclient.Post(session, c.base, c.first(), id, c.onStop())
		}
	}
	if c.opening != nil {
		return c.asCallers(reconnect.SendOnce(c.base, c.opening))
	}
	return c.base.RoundTrip(c.req)
}

// asCallers makes the answer to a request of ours the answer to the caller's. The
// mark on ours must not reach requests that are made from its context.
func (c *call) asCallers(resp *http.Response, err error) (*http.Response, error) {
	if resp != nil {
		resp.Request = c.req
	}
	return resp, err
}

func (c *call) newVoice(protocol string) *voice {
	if c.stream == 0 {
		c.stream = streams.Add(1)
	}
	return &voice{policy: &c.Policy, req: c.req, stream: c.stream, protocol: protocol}
}

// onStop returns nil unless leaving is to stop a relay's run.
func (c *call) onStop() func(error) {
	if !c.StopOnCancel {
		return nil
	}
	return c.newVoice("").stopped
}

// A kind is how a response is read.
type kind struct {
	format     frame.Format
	tracker    *completion.Tracker // nil for bytes that no protocol could claim
	byByte     bool                // a relay resumes it so
	unlabelled bool
}

// kindOf reports false for a response that is to be left alone.
func (c *call) kindOf(resp *http.Response, offer completion.Offer) (k kind, ok bool) {
	if k.byByte = relayclient.IsBytes(resp); !k.byByte && sse.IsStream(resp.StatusCode, resp.Header) {
		return kind{format: frame.Events, tracker: offer.ForEvents(resp.Header)}, true
	}
	switch k.tracker = offer.ForRecords(resp.Header); {
	case k.tracker == nil && k.byByte:
		k.format = frame.Bytes
	case k.tracker == nil:
		if !c.mayBeMislabelled(resp, offer) {
			return k, false
		}
		return kind{format: frame.Events, tracker: offer.ForEvents(resp.Header), unlabelled: true}, true
	case record.IsFrames(resp.Header.Get("Content-Type")):
		k.format = frame.Frames
	case k.tracker.ResumesLines() && !k.byByte:
		k.format = frame.Lines
	default:
		k.format = frame.Objects
	}
	return k, true
}

// wrongLabels are the types that servers give a stream when nobody has told them better.
const wrongLabels = ",text/plain,text/html,application/json,application/octet-stream," + record.LinesTypes

// mayBeMislabelled reports whether a response of another type answers a request that expects
// an event stream. What is no stream must stay as it is, so a compressed one is looked at
// only if it can hardly be anything else.
func (c *call) mayBeMislabelled(resp *http.Response, offer completion.Offer) bool {
	label := resp.Header.Get("Content-Type")
	switch rules, byProtocol := offer.Hinted(); {
	case !record.HasType(label, wrongLabels):
		return false
	case sse.AcceptsOnly(c.req.Header):
		return true
	case isWholeJSON(resp):
		return false
	case byProtocol && rules.MediaType == "", c.Endless && request.IsGET(c.req), sse.Accepts(c.req.Header):
		return decode.Of(resp.Header).None() || record.HasType(label, ",text/plain")
	}
	return false
}

// wrap gives a 200 a new body, if it is a stream. It reports whether it is labelled as an event stream.
func (c *call) wrap(resp *http.Response, offer completion.Offer) (isEvents bool) {
	k, ok := c.kindOf(resp, offer)
	if !ok {
		return false
	}
	if !decode.Response(resp) {
		c.newVoice("").log(slog.LevelWarn, "stitch: this stream has an unknown Content-Encoding, and is passed on as it is")
		return false
	}
	isEvents = k.format == frame.Events && !k.unlabelled
	onStop := c.onStop()
	// A request that was made from an earlier stream's context has that stream's mark.
	if inner := bodyOf(resp); inner != nil && c.req.Context().Value(bodyKey{}) != inner {
		// Whichever transport keeps the stream stops its run if either would.
		if !inner.nesting.yieldTo(offer.Claim()) {
			inner.stopper.Arm(onStop)
			return isEvents
		}
		inner.session.Conn().StopTimeouts()
		if inners := inner.stopper.Disarm(); onStop == nil {
			onStop = inners
		}
		if offer.Claim() == completion.Unclaimed && k.format == frame.Events && inner.nesting.tracker != nil {
			k.tracker.Inherit(inner.nesting.tracker)
		}
	}
	b := c.newBody(resp, k)
	b.nesting.claim = offer.Claim()
	b.stopper.Arm(onStop)

	// The response is changed in place, since net/http fills in its trailers later.
	req := cmp.Or(resp.Request, c.req)
	resp.Body, resp.Request = b, req.WithContext(context.WithValue(req.Context(), bodyKey{}, b))
	// A proxy's client would stop at that length, and never learn of the error that follows.
	if mayBeAnothers := b.nesting.watches || k.unlabelled; !mayBeAnothers || request.IsForwarded(c.req) {
		resp.ContentLength = -1
		resp.Header.Del("Content-Length")
	}
	return isEvents
}

func (c *call) newBody(resp *http.Response, k kind) *body {
	b := &body{first: resp, framer: frame.New(k.format, c.MaxEventSize), unlabelled: k.unlabelled}
	b.reporter.voice = *c.newVoice("")
	b.session = reconnect.NewSession(&c.settings, c.base, c.req, &b.reporter)
	b.session.Start(resp)
	var run *relayclient.Location
	switch location := relayclient.EventsLocation(c.first(), resp); {
	case k.byByte:
		bytes := relayclient.NewBytes(b.session, k.tracker, c.first())
		b.resumer, run = bytes, bytes.Location()
	case location != nil && k.format == frame.Events:
		events := relayclient.NewEvents(b.session, k.tracker, location)
		b.resumer, run = events, events.Location()
	default:
		b.resumer = resume.New(b.session, k.tracker, resume.Options{
			Format: k.format, Opening: c.opening, Endless: c.Endless, NoRerun: c.NoRerun, On204: c.NoContent.kind(),
		})
	}
	if run != nil {
		b.stopper = relayclient.NewStopper(b.session, run, b.reporter.needsNoStop)
	}
	if k.format == frame.Events {
		b.nesting.tracker = k.tracker
	}
	b.nesting.watches = !k.byByte && (k.format == frame.Objects || k.format == frame.Frames)
	b.reporter.start(b.resumer, k.unlabelled)
	return b
}
