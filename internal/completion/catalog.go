// Package completion says which API a stream belongs to, and whether it is complete.
// The transport, the relay and stitch check all go by it.
//
// A [Catalog] holds the protocols. It makes an [Offer] for a request, which becomes a
// [Tracker] once the response's header is known. The tracker is then shown the stream.
package completion

import (
	"cmp"
	"math"
	"net/http"
	"reflect"
	"slices"

	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// Config says which APIs a Catalog knows. A stream is offered to Protocols, then to
// Rules if those describe an API, and then to the built-in protocols.
type Config struct {
	Protocols []protocol.Protocol
	// Rules apply to the streams that no protocol claims. Nil is standard SSE.
	Rules      *protocol.Rules
	NoBuiltins bool
	// ForGET, if set, replaces the rules of each protocol that a GET points to.
	ForGET func(protocol.Rules) *protocol.Rules
	// MaxRecordSize bounds one line or frame. Zero means no bound.
	MaxRecordSize int
}

// A Catalog finds the rules for requests. It is safe for concurrent use.
type Catalog struct {
	own, builtin  []protocol.Protocol
	fallback      *protocol.Rules
	forGET        func(protocol.Rules) *protocol.Rules
	maxRecordSize int
	knowsBuiltins bool // by builtin, or among own
}

var builtins = protocol.All()

// NewCatalog keeps c.Protocols and c.Rules, which must not change afterwards.
func NewCatalog(c Config) *Catalog {
	catalog := &Catalog{
		own: c.Protocols, fallback: cmp.Or(c.Rules, new(protocol.Rules)),
		forGET: c.ForGET, maxRecordSize: cmp.Or(c.MaxRecordSize, math.MaxInt),
	}
	if given := catalog.fallback; isForRecords(given) { // event streams must not go by them
		catalog.own = append(slices.Clip(catalog.own), func(*http.Request) *protocol.Rules { return given })
		catalog.fallback = new(protocol.Rules)
	}
	switch at := indexOfBuiltins(catalog.own); {
	case at < 0 && c.NoBuiltins:
	case at < 0:
		catalog.builtin, catalog.knowsBuiltins = builtins, true
	case at+len(builtins) == len(catalog.own) && !DescribesAPI(catalog.fallback):
		// They stand just where they would anyway, so they too can be asked late.
		catalog.own, catalog.builtin, catalog.knowsBuiltins = catalog.own[:at], builtins, true
	default:
		catalog.knowsBuiltins = true
	}
	return catalog
}

// indexOfBuiltins returns where protocol.All() stands in a list, or -1. It is not asked twice.
func indexOfBuiltins(list []protocol.Protocol) int {
	sameCode := func(a, b protocol.Protocol) bool { return reflect.ValueOf(a).Pointer() == reflect.ValueOf(b).Pointer() }
	for at := 0; at+len(builtins) <= len(list); at++ {
		if slices.EqualFunc(list[at:at+len(builtins)], builtins, sameCode) {
			return at
		}
	}
	return -1
}

// An Offer is the rules that a request's stream may turn out to go by.
type Offer struct {
	catalog *Catalog
	request *http.Request
	// certain hold without evidence. A path is only a hint, so candidates, which go
	// before them, wait for a response's header or an event.
	certain    *protocol.Rules
	candidates []*protocol.Rules
	claim      Claim
}

// A Claim says how much a Catalog knows of a request's API. A greater one knows more.
type Claim uint8

// The claims.
const (
	Unclaimed    Claim = iota
	GeneralClaim       // by a built-in protocol, or by Config.Rules, which describe an API
	OwnClaim           // by one of Config.Protocols
)

// Offer asks the protocols, once each. It keeps its candidates in room, which may be
// nil, so that a request need not allocate.
func (c *Catalog) Offer(req *http.Request, room []*protocol.Rules) Offer {
	return c.OwnOffer(req, room).WithBuiltins(req)
}

// WithBuiltins completes what OwnOffer has begun. It is apart so that a request whose
// answer is no stream need not pay for it.
func (o Offer) WithBuiltins(req *http.Request) Offer {
	c := o.catalog
	if o.certain != c.fallback {
		return o
	}
	certain, all := c.ask(c.builtin, req, o.candidates)
	if DescribesAPI(c.fallback) {
		// Those rules are for event streams, so lines and frames are still unclaimed.
		added := slices.DeleteFunc(all[len(o.candidates):], func(r *protocol.Rules) bool { return !isForRecords(r) })
		o.candidates = all[:len(o.candidates)+len(added)]
		return o
	}
	return o.with(certain, all, GeneralClaim)
}

// OwnOffer is Offer without the built-in protocols.
func (c *Catalog) OwnOffer(req *http.Request, room []*protocol.Rules) Offer {
	certain, candidates := c.ask(c.own, req, room)
	o := Offer{catalog: c, request: req, certain: c.fallback}.with(certain, candidates, OwnClaim)
	if DescribesAPI(c.fallback) {
		o.candidates = slices.DeleteFunc(o.candidates, isAnyPath)
		o.claim = max(o.claim, GeneralClaim)
	}
	return o
}

// ask appends to candidates, until a protocol gives rules that need no evidence.
func (c *Catalog) ask(protocols []protocol.Protocol, req *http.Request, candidates []*protocol.Rules) (certain *protocol.Rules, _ []*protocol.Rules) {
	for _, claims := range protocols {
		if claims == nil {
			continue
		}
		rules := claims(req)
		if rules == nil {
			continue
		}
		if c.forGET != nil && !rules.AnyPath && request.IsGET(req) {
			rules = c.forGET(*rules)
		}
		if !NeedsEvidence(rules) && !isForRecords(rules) {
			return rules, candidates
		}
		candidates = append(candidates, rules)
	}
	return nil, candidates
}

func (o Offer) with(certain *protocol.Rules, candidates []*protocol.Rules, claim Claim) Offer {
	o.candidates = candidates
	if certain != nil {
		o.certain, o.candidates = certain, slices.DeleteFunc(candidates, isAnyPath)
	}
	if certain != nil || slices.ContainsFunc(candidates, isHintedStream) {
		o.claim = max(o.claim, claim)
	}
	return o
}

// Claim says who has claimed the request's event stream.
func (o Offer) Claim() Claim { return o.claim }

// Certain returns the rules that hold for an event stream that shows no evidence.
func (o Offer) Certain() *protocol.Rules { return o.certain }

// Hinted returns the rules that the request points to, and whether they are a protocol's.
// Rules for lines or frames come last, since an event stream may share their path.
func (o Offer) Hinted() (rules *protocol.Rules, byProtocol bool) {
	if at := slices.IndexFunc(o.candidates, isHintedStream); at >= 0 {
		return o.candidates[at], true
	}
	if hinted := firstHinted(o.candidates); hinted != nil && o.claim == Unclaimed {
		return hinted, true
	}
	return o.certain, o.certain != o.catalog.fallback
}

// ForEvents returns the tracker of an event stream whose response has this header.
func (o Offer) ForEvents(header http.Header) *Tracker {
	t := &Tracker{rules: o.certain, candidates: slices.DeleteFunc(append([]*protocol.Rules(nil), o.candidates...), isForRecords)}
	if o.mayBeAtOwnPath() {
		t.call = o.request
	}
	t.seeHeader(header)
	return t
}

// mayBeAtOwnPath reports whether [atOwnPath] has a say. Like rules for any path, it gives
// way to whatever holds without evidence.
func (o Offer) mayBeAtOwnPath() bool {
	return o.catalog.knowsBuiltins && o.request.Method == http.MethodPost && o.request.GetBody != nil &&
		o.certain == o.catalog.fallback && !DescribesAPI(o.certain)
}

// ForRecords returns the tracker of an answer of lines or frames, or nil if no
// candidate has its media type.
func (o Offer) ForRecords(header http.Header) *Tracker {
	var certain *protocol.Rules
	var waiting []*protocol.Rules
	for _, c := range o.candidates {
		if !isForRecords(c) || !record.HasType(header.Get("Content-Type"), c.MediaType) {
			continue
		}
		if !NeedsEvidence(c) {
			certain = c
			break
		}
		waiting = append(waiting, c)
	}
	if certain == nil && waiting == nil {
		return nil
	}
	t := &Tracker{rules: cmp.Or(certain, &noRules), candidates: waiting}
	t.seeHeader(header)
	t.records = records{present: true, frames: record.IsFrames(header.Get("Content-Type")), limit: o.catalog.maxRecordSize}
	t.records.resumable = !t.records.frames && (resumesLines(t.rules) || slices.ContainsFunc(t.candidates, resumesLines))
	return t
}

// ForEvents is Offer and then Offer.ForEvents.
func (c *Catalog) ForEvents(req *http.Request, header http.Header) *Tracker {
	return c.Offer(req, nil).ForEvents(header)
}

// NeedsEvidence reports whether rules wait for a header or an event that shows their API.
func NeedsEvidence(r *protocol.Rules) bool { return r.Recognize != nil || r.RecognizeHeader != nil }

// DescribesAPI reports whether rules say how a stream ends or is asked for again.
func DescribesAPI(r *protocol.Rules) bool {
	return resumesLines(r) || r.Terminal != nil || r.MayEnd != nil || r.Resend
}

// resumesLines reports whether rules for lines mean the rest to be asked for.
func resumesLines(r *protocol.Rules) bool {
	return r.Cursor != nil || r.Resume != nil || r.Expired != nil || r.AllowGaps
}

func isForRecords(r *protocol.Rules) bool { return r.MediaType != "" && !sse.IsMediaType(r.MediaType) }

func isAnyPath(r *protocol.Rules) bool { return r.AnyPath }

func isHintedStream(r *protocol.Rules) bool { return !r.AnyPath && !isForRecords(r) }

// firstHinted returns the first candidate that the request itself points to, or nil.
func firstHinted(candidates []*protocol.Rules) *protocol.Rules {
	for _, c := range candidates {
		if !c.AnyPath {
			return c
		}
	}
	return nil
}
