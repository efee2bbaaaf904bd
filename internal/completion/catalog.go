// Package completion says which API a stream belongs to, and whether it is complete.
// The transport, the relay and stitch check all go by it.
//
// A [Catalog] holds the protocols. It makes an [Offer] for a request, which becomes a
// [Tracker] once the response's header is known. The tracker is then shown the stream.
package completion

import (
	"bytes"
	"cmp"
	"math"
	"net/http"
	"net/url"
	"reflect"
	"slices"

	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/outline"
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
	// MaxUnitSize bounds one event, line or frame. Zero means no bound.
	MaxUnitSize int
}

// A Catalog finds the rules for requests. It is safe for concurrent use.
type Catalog struct {
	own, builtin  []protocol.Protocol
	fallback      *protocol.Rules
	forGET        func(protocol.Rules) *protocol.Rules
	maxUnitSize   int
	describesAPI  bool // the fallback does
	knowsBuiltins bool // by builtin, or among own
}

var builtins = protocol.All()

// NewCatalog keeps c.Protocols and c.Rules, which must not change afterwards.
func NewCatalog(c Config) *Catalog {
	catalog := &Catalog{
		own: c.Protocols, fallback: cmp.Or(c.Rules, new(protocol.Rules)),
		forGET: c.ForGET, maxUnitSize: cmp.Or(c.MaxUnitSize, math.MaxInt),
	}
	if given := catalog.fallback; isForRecords(given) { // event streams must not go by them
		catalog.own = append(slices.Clip(catalog.own), func(*http.Request) *protocol.Rules { return given })
		catalog.fallback = new(protocol.Rules)
	}
	at := indexOfBuiltins(catalog.own)
	catalog.describesAPI, catalog.knowsBuiltins = DescribesAPI(catalog.fallback), at >= 0 || !c.NoBuiltins
	switch {
	case at < 0 && !c.NoBuiltins:
		catalog.builtin = builtins
	case at >= 0 && at+len(builtins) == len(catalog.own) && !catalog.describesAPI:
		// They stand just where they would anyway, so they too can be asked late.
		catalog.own, catalog.builtin = catalog.own[:at], builtins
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
	certain            *protocol.Rules
	candidates         []*protocol.Rules
	claim              Claim
	askedOwn, askedAll bool
}

// A Claim says how much a Catalog knows of a request's API. A greater one knows more.
type Claim uint8

// The claims.
const (
	Unclaimed    Claim = iota
	GeneralClaim       // by a built-in protocol, or by Config.Rules, which describe an API
	OwnClaim           // by one of Config.Protocols
)

// Offer asks the protocols, once each.
func (c *Catalog) Offer(req *http.Request) Offer {
	o := c.EmptyOffer(req, nil)
	o.AskAll()
	return o
}

// EmptyOffer has asked nobody yet: protocols allocate at their own paths, which a request whose
// answer is no stream should not pay for. For the same reason, it keeps its candidates in room.
func (c *Catalog) EmptyOffer(req *http.Request, room []*protocol.Rules) Offer {
	o := Offer{catalog: c, request: req, certain: c.fallback, candidates: room}
	if c.describesAPI {
		o.claim = GeneralClaim
	}
	return o
}

// AskOwn asks all but the built-in protocols, unless that has been done.
func (o *Offer) AskOwn() {
	if !o.askedOwn {
		o.askedOwn = true
		o.ask(o.catalog.own, OwnClaim, func(r *protocol.Rules) bool { return r.AnyPath && NeedsEvidence(r) })
	}
}

// AskAll asks the protocols that have not been asked.
func (o *Offer) AskAll() {
	if o.AskOwn(); !o.askedAll && o.certain == o.catalog.fallback {
		o.askedAll = true
		o.ask(o.catalog.builtin, GeneralClaim, func(r *protocol.Rules) bool { return !isForRecords(r) })
	}
}

// ask adds candidates, until a protocol gives rules that need no evidence. It leaves out those
// that give way to Config.Rules which describe an API.
func (o *Offer) ask(protocols []protocol.Protocol, claim Claim, givesWay func(*protocol.Rules) bool) {
	c := o.catalog
	for _, claims := range protocols {
		if claims == nil {
			continue
		}
		rules := claims(o.request)
		if rules == nil || (c.describesAPI && givesWay(rules)) {
			continue
		}
		if c.forGET != nil && !rules.AnyPath && request.IsGET(o.request) {
			rules = c.forGET(*rules)
		}
		if !NeedsEvidence(rules) && !isForRecords(rules) {
			o.certain, o.candidates, o.claim = rules, slices.DeleteFunc(o.candidates, isAnyPath), max(o.claim, claim)
			return
		}
		if o.candidates = append(o.candidates, rules); isHintedStream(rules) {
			o.claim = max(o.claim, claim)
		}
	}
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
	t := &Tracker{rules: o.certain, candidates: slices.DeleteFunc(append([]*protocol.Rules(nil), o.candidates...), isForRecords), limit: o.catalog.maxUnitSize}
	// Like rules for any path, those of atOwnPath give way to whatever holds without evidence.
	if c, req := o.catalog, o.request; c.knowsBuiltins && !c.describesAPI && o.certain == c.fallback && req.Method == http.MethodPost && req.GetBody != nil {
		t.call = req
	}
	t.seeHeader(header)
	return t
}

// ForRecords returns the tracker of an answer of lines or frames, or nil if no candidate
// has its media type. mayResume is false for one that is resumed by byte, if at all.
func (o Offer) ForRecords(header http.Header, mayResume bool) *Tracker {
	rules, waiting := &noRules, []*protocol.Rules(nil)
	for _, c := range o.candidates {
		if !isForRecords(c) || !sse.HasType(header.Get("Content-Type"), c.MediaType) {
			continue
		}
		if !NeedsEvidence(c) {
			rules = c
			break
		}
		waiting = append(waiting, c)
	}
	if rules == &noRules && waiting == nil {
		return nil
	}
	t := &Tracker{rules: rules, candidates: waiting, format: frame.Objects, limit: o.catalog.maxUnitSize}
	t.seeHeader(header)
	if sse.HasType(header.Get("Content-Type"), frame.FramesType) {
		t.format = frame.Frames
	} else if mayResume && (resumesLines(t.rules) || slices.ContainsFunc(t.candidates, resumesLines)) {
		t.format = frame.Lines
	}
	return t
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

// copiedAPIs are those that gateways and other vendors serve at paths of their own.
var copiedAPIs = []struct {
	name     string
	opening  string // the type of its first event, or else a member that this has
	path     string // where protocol expects it
	protocol protocol.Protocol
}{
	// Chat ends as Completions does, which does not take a bare list of choices for evidence.
	{"openai-chat", "choices", "/completions", protocol.OpenAICompletions()},
	{"openai-responses", "response.created", "/responses", protocol.OpenAIResponses()},
	{"anthropic", "message_start", "/v1/messages", protocol.Anthropic()},
	{"cohere", "message-start", "/v2/chat", protocol.Cohere()},
}

// atOwnPath returns the rules of the known API that opens with first, if req is a call
// of that API at some other path. Otherwise it returns nil.
//
// The event alone is not enough: an application may pass a model's chunks on, and leave
// the last one out. A POST whose JSON has "stream": true is a call of the API itself.
func atOwnPath(req *http.Request, first protocol.Event) *protocol.Rules {
	for _, api := range copiedAPIs {
		if string(first.Type) != api.opening && !bytes.Contains(first.Data, []byte(api.opening+`"`)) {
			continue
		}
		usual := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: api.path}, Body: req.Body, GetBody: req.GetBody}
		if rules := *api.protocol(usual); rules.Recognize(first) && asksForStream(req) {
			// Nothing says where the rest could be asked for.
			rules.Name, rules.Cursor, rules.Resume, rules.Verify = api.name, nil, nil, nil
			return &rules
		}
	}
	return nil
}

func asksForStream(req *http.Request) bool {
	body, err := req.GetBody()
	if err != nil {
		return false
	}
	defer body.Close()
	return outline.AsksForStream(outline.Of(body))
}
