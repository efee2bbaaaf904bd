package transport

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// Policy holds what the user decides. The zero value is right for most programs: it knows
// the APIs of protocol.All, and takes any other stream for standard SSE.
type Policy struct {
	// Protocols are asked in order, and the first that claims a stream gives its rules. They
	// come before Rules and the built-in protocols, so adding one loses none of those.
	Protocols []Protocol
	// Rules apply to the streams that no protocol claims. Zero means standard SSE. Rules that
	// describe an API go before the built-in protocols: those that have Cursor, Terminal,
	// MayEnd, Expired, Resume, Resend or AllowGaps. All streams share their functions.
	Rules Rules
	// NoBuiltinProtocols leaves a stream to Protocols and Rules alone. A clean cut of a known
	// API's answer then passes for its end.
	NoBuiltinProtocols bool
	// Endless takes every GET for a feed, whichever rules it goes by: they get
	// RetryConnect, and CloseReconnect unless they say CloseEnd. [Feed] sets it.
	Endless bool
	// NoRerun says that a GET starts work on the server, which must not be done twice. It is
	// then sent again only from a cursor, and under a protocol only after a drop, unless the rules
	// have Resume or AllowGaps. Rules still decides for the other streams: set its Close to CloseEnd.
	NoRerun bool
	// HoldUntilContent makes RoundTrip wait for the first content of an answer of OpenAI's Chat or
	// Responses, Anthropic or Gemini, for at most 30 s and 64 KiB. If the API's error event comes
	// first, you get it as that API's ordinary error response: 429, 400 or a 5xx. If a cut comes
	// first and cannot be resumed, RoundTrip fails. Either way the SDK's own retries act. It is
	// off by default, since a cut that is retried may be billed twice.
	HoldUntilContent bool

	// Relayed says that POSTs go to a relay. Each then carries an id for its run, by
	// which the answer is fetched if the connection fails, or a gateway gives up, before
	// the headers. A server that is no relay gets a HEAD after such a failure, and the
	// caller gets the failure as it was.
	Relayed bool
	// StopOnCancel stops a relay's run when the caller cancels, or closes the body,
	// before the end. Before the headers, that takes Relayed too. The stop is tried for
	// 30 s, of which Close waits half a second at most; OnStop has its result. False lets
	// the run go on, to be resumed later.
	StopOnCancel bool

	// Delay is the wait before the first attempt of an outage, from which later waits double.
	// The server's retry field replaces it, and negative means none. Zero means Rules.Delay, or
	// else that the first attempt is made at once, though a stream then makes at most four
	// connections a second.
	Delay time.Duration
	// MaxBackoff caps the doubling. Zero means 30 s.
	MaxBackoff time.Duration
	// MaxWait caps what a server (retry, Retry-After) or Backoff may ask for.
	// Zero means 5 min.
	MaxWait time.Duration
	// MaxAttempts bounds the attempts in a row that make no progress. Zero means 8, after four
	// quick ones if no delay is named: nearly three minutes. For a relay's stream it means as
	// many as five minutes take. Negative means none, and math.MaxInt no bound. Under a bound of
	// your own no attempt is spent on being quick: by default the waits are 0, 3, 18, 24 and 30 s.
	MaxAttempts int
	// MaxRefusals is how many final answers in a row end a stream, not counting those to the
	// quick attempts. Until then, such an answer, or an error from Prepare or Rules.Verify, is
	// tried again. A 410 is always believed. Zero means 1, though after a drop a 404 or the
	// like is not believed of a quick attempt.
	MaxRefusals int
	// Backoff replaces the doubling, from the second attempt on. It is given the number of failed attempts, from 1.
	Backoff retryablehttp.Backoff
	// CheckRetry replaces the choice of which failed attempts are tried again. It can read a refusal's body.
	CheckRetry retryablehttp.CheckRetry
	// Limiter gives a token to every attempt of every stream. Nil means 100 a
	// second, with a burst of 1,000, for each RoundTripper.
	Limiter *rate.Limiter
	// NoContent says what a 204 in answer to a reconnect means.
	NoContent NoContentAction

	// IdleTimeout is the silence, while the caller waits in Read, that counts as a drop. It
	// also bounds the wait for a reconnect's response, and under Rules.RetryConnect for the
	// first. Zero means that Stitch learns a limit from the server's heartbeats, and gives a
	// reconnect 30 s and then longer; negative, that it waits for ever. A relay's own heartbeats
	// set a limit in any case.
	IdleTimeout time.Duration
	// EventTimeout is like IdleTimeout, but only an event restarts it. Set it to
	// catch a server that sends heartbeats and nothing else. Zero means never.
	EventTimeout time.Duration
	// MaxEventSize bounds one event, in bytes after decompression. Zero means 64 MiB.
	MaxEventSize int

	// CheckRedirect decides on the redirects of a reconnect, as http.Client's does.
	// Nil allows ten, within the origin. Another origin gets none of the caller's
	// headers but Accept, User-Agent and the cursor, unless this function puts them
	// back. A transport below Stitch that adds a token adds it to every hop.
	CheckRedirect func(req *http.Request, via []*http.Request) error
	// Jar gives reconnects their cookies. Under Wrap, nil means the client's.
	Jar http.CookieJar
	// Prepare edits each reconnect, for example to give it a fresh token. It runs
	// only for the origin of the caller's own request, never for one that a redirect
	// led to. An error is final; see MaxRefusals.
	Prepare func(*http.Request) error

	// OnConnect is called for each connection of a wrapped stream. For the first,
	// that is in the first Read or Close, so each OnEnd has one before it.
	OnConnect func(context.Context, Connection)
	// OnAttempt is called before each attempt's wait.
	OnAttempt func(context.Context, Attempt)
	// OnEnd is called once for each wrapped stream, however it ends, from the
	// Read or Close that ends it.
	OnEnd func(context.Context, Summary)
	// OnStop is called once for each stop that StopOnCancel sends, from another goroutine, and
	// perhaps after Close has returned. An error means that the run may still be going.
	OnStop func(context.Context, error)
	// Logger is told of attempts at Info; of partial ends, an API's own failures and failed stops
	// at Warn; and of probes and other ends at Debug. Nil means silence.
	Logger *slog.Logger
}

// feedRefusals outlasts a deploy's stray answers: about 45 s at the default waits.
const feedRefusals = 4

// Feed returns a policy for streams that never end, which you can go on to edit.
// A close is no end, a server that is down is waited for, and attempts have no
// limit. An answer that would be final is believed once it has come for about
// 45 s; 204 and 410 are believed at once. A feed that has a cursor and no
// heartbeats is asked again after five minutes of silence.
//
// It takes every GET for a feed, so keep its client for feeds.
func Feed() Policy {
	return Policy{Endless: true, MaxAttempts: math.MaxInt, MaxRefusals: feedRefusals}
}

// A NoContentAction says what a 204 in answer to a reconnect means.
type NoContentAction int

const (
	// NoContentStop ends the stream, as the SSE standard says: with io.EOF, or
	// with ErrRejected while a Terminal rule is unmet.
	NoContentStop NoContentAction = iota
	// NoContentRetry counts it as a failed attempt.
	NoContentRetry
	// NoContentFail ends the stream with ErrRejected.
	NoContentFail
)

// noContentKinds has what a 204 counts as, where that is not the end.
var noContentKinds = map[NoContentAction]reconnect.Kind{NoContentRetry: reconnect.Transient, NoContentFail: reconnect.Fatal}

// DefaultMaxEventSize is what a zero Policy.MaxEventSize stands for.
const DefaultMaxEventSize = 64 << 20

const (
	defaultMaxBackoff = 30 * time.Second
	defaultMaxWait    = 5 * time.Minute
	defaultRate       = 100
	defaultBurst      = 1000
)

type policyKey struct{}

// WithPolicy returns a context under which a request uses a copy of the
// transport's policy, changed by edit. Edits nest, the innermost last.
func WithPolicy(ctx context.Context, edit func(*Policy)) context.Context {
	if edit == nil {
		return ctx
	}
	return context.WithValue(ctx, policyKey{}, append(slices.Clip(policyEdits(ctx)), edit))
}

func policyEdits(ctx context.Context) []func(*Policy) {
	edits, _ := ctx.Value(policyKey{}).([]func(*Policy))
	return edits
}

// A config is a policy with its defaults, and each part's share of it.
type config struct {
	Policy
	catalog  *completion.Catalog
	settings reconnect.Settings
}

func newConfig(p Policy, limiter *rate.Limiter) *config {
	p.MaxEventSize = cmp.Or(max(p.MaxEventSize, 0), DefaultMaxEventSize)
	if own := p.Rules; own.MediaType != "" && !sse.IsMediaType(own.MediaType) { // event streams go by none, which may be endless
		p.Protocols = append(slices.Clip(p.Protocols), func(*http.Request) *Rules { return &own })
		p.Rules = Rules{}
	}
	if p.Endless {
		makeEndless(&p.Rules)
	}
	c := &config{Policy: p, settings: reconnect.Settings{
		Delay: p.Delay, MaxBackoff: cmp.Or(max(p.MaxBackoff, 0), defaultMaxBackoff), MaxWait: cmp.Or(max(p.MaxWait, 0), defaultMaxWait),
		MaxAttempts: p.MaxAttempts, MaxRefusals: p.MaxRefusals, Backoff: p.Backoff, CheckRetry: p.CheckRetry, Limiter: cmp.Or(p.Limiter, limiter),
		IdleTimeout: p.IdleTimeout, EventTimeout: p.EventTimeout, Jar: p.Jar, Prepare: p.Prepare, CheckRedirect: p.CheckRedirect,
	}}
	c.catalog = c.newCatalog()
	return c
}

func (p *Policy) newCatalog() *completion.Catalog {
	c := completion.Config{Protocols: p.Protocols, Rules: &p.Rules, NoBuiltins: p.NoBuiltinProtocols, MaxUnitSize: p.MaxEventSize}
	if p.Endless || p.NoRerun {
		c.ForGET = p.forGET
	}
	return completion.NewCatalog(c)
}

// forGET returns a protocol's rules as NoRerun and Endless change them.
func (p *Policy) forGET(r Rules) *Rules {
	if p.NoRerun && !r.AllowGaps {
		r.RetryConnect = false
		if r.Resume == nil { // which would ask for the rest of a run, and know whether a close can be a drop
			r.Close = CloseEnd
		}
	}
	if p.Endless {
		makeEndless(&r)
	}
	return &r
}

func makeEndless(r *Rules) {
	if r.RetryConnect = true; r.Close == CloseProbe {
		r.Close = CloseReconnect
	}
}

// RulesFor returns the rules that req points to: those of the first protocol that
// claims it, or else &p.Rules. The stream itself may turn out to be another API's;
// see [Policy.RulesForStream]. It calls the protocols anew, so what it returns shares
// no state with a stream.
func (p *Policy) RulesFor(req *http.Request) *Rules {
	rules, _ := p.newCatalog().Offer(req).Hinted()
	return rules
}

// RulesForStream returns the rules that a stream goes by once its response's header
// and these events have come. Like [Policy.RulesFor], it calls the protocols anew.
func (p *Policy) RulesForStream(req *http.Request, header http.Header, events ...Event) *Rules {
	tracker := p.newCatalog().Offer(req).ForEvents(header)
	for _, e := range events {
		if e.Data == nil {
			e.Data = []byte{}
		}
		_, _ = tracker.Identify(&sse.Block{ID: e.ID, Type: e.Type, Data: e.Data}) // an expired cursor changes no rules
	}
	return tracker.InForce()
}

// These are package protocol's types, which are documented there.
type (
	// A Protocol returns the rules of one API, or nil for a request that is not that API's.
	Protocol = protocol.Protocol
	// Rules say what is true of an API. The zero value is standard SSE.
	Rules = protocol.Rules
	// An Event is one block of fields, as Rules see it.
	Event = protocol.Event
	// State is what a stream knows when it reconnects.
	State = protocol.State
	// A CloseAction says what a clean end between events means.
	CloseAction = protocol.CloseAction
)

// The values of Rules.Close.
const (
	CloseProbe     = protocol.CloseProbe
	CloseEnd       = protocol.CloseEnd
	CloseReconnect = protocol.CloseReconnect
)
