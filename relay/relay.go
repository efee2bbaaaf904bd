package relay

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay/internal/aisdk"
	"github.com/stitch/stitch/relay/internal/capture"
	"github.com/stitch/stitch/relay/internal/send"
	"github.com/stitch/stitch/relay/internal/upload"
)

// Relay is the middleware. Make one with [New].
type Relay struct {
	next  http.Handler
	store store.Backend

	runs    *runSet
	lost    *lostRuns
	bodies  *upload.Budget
	refuser *refuser
	sender  *send.Sender
	finder  *finder
	names   *names
	starter *starter
}

// New returns a relay in front of next.
func New(next http.Handler, o Options) *Relay {
	options := o.withDefaults()
	backend := store.Unseal(options.Store)
	log := newLogger(options)
	origins := send.NewOrigins(o.AllowOrigins)
	chat := aisdk.NewRoutes(o.AISDK.Path)
	protocols := completion.Config{Protocols: o.Protocols, NoBuiltins: o.NoBuiltinProtocols}
	apis := completion.NewCatalog(protocols)
	protocols.Rules = &protocol.Rules{Terminal: o.Terminal}
	catalog := completion.NewCatalog(protocols)

	rl := &Relay{next: next, store: backend, runs: newRunSet(), lost: watchLostRuns(backend, o.OnLost, log)}
	rl.bodies = upload.NewBudget(options.MaxRequestMemory, o.Owner != nil || o.Authenticate != nil)
	rl.refuser = newRefuser(origins, log)
	rl.sender = &send.Sender{Origins: origins, Pulse: options.pulse(), OnCutOff: func(ctx context.Context, err error) {
		log.warn(ctx, "relay: a reader was cut off", err)
	}}
	rl.finder = &finder{options: options, store: backend, chat: chat, sender: rl.sender, refuser: rl.refuser, log: log}
	rl.names = &names{finder: rl.finder}
	rl.starter = &starter{
		shared:   &shared{options: options, store: backend, catalog: catalog, eventBudget: capture.NewBudget(backend.Stats().Limit), log: log},
		examiner: examiner{options: options, apis: apis, chat: chat},
		next:     next, runs: rl.runs, bodies: rl.bodies, finder: rl.finder, sender: rl.sender, refuser: rl.refuser,
	}
	return rl
}

// ServeHTTP resumes or stops the stream that r asks for, or else runs the handler.
func (rl *Relay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodOptions {
		rl.preflight(w, r)
		return
	}
	if rl.finder.serve(w, r) || rl.names.serveChat(w, r) {
		return
	}
	rl.starter.start(w, r)
}

// preflight starts no run: a browser's preflight carries no credentials.
func (rl *Relay) preflight(w http.ResponseWriter, r *http.Request) {
	_, action := rl.finder.chat.Match(r)
	if rl.sender.Origins.Allows(r) && (isRelayURL(r.URL) || action != aisdk.None) {
		rl.sender.Origins.AnswerPreflight(w, r)
		return
	}
	rl.next.ServeHTTP(w, r)
}

// Follow answers r with the newest run that r's owner has under name: from its
// first event, and then live. It waits for a run that has sent no headers yet; after
// 10 s it sends its own, and heartbeats. It answers 204 if there is no such run, or if its handler and [Options.OnEnd]
// have returned.
//
// The stream is resumed and stopped at r's own path, so mount the handler that
// calls Follow on a pattern with no method.
func (rl *Relay) Follow(w http.ResponseWriter, r *http.Request, name string) {
	if r.Method == http.MethodOptions {
		rl.sender.Origins.AnswerPreflight(w, r)
	} else if !rl.finder.serve(w, r) {
		rl.names.follow(w, r, name)
	}
}

// Stop stops every run that owner has under name, on any instance. It does
// not wait for the handler to return. It fails only if the store does: an idle
// name is no error.
func (rl *Relay) Stop(ctx context.Context, owner, name string) error {
	if err := rl.names.stop(ctx, owner, name); !errors.Is(err, store.ErrGone) {
		return err
	}
	return nil
}

// Shutdown refuses new work with 503, and waits until the running handlers, [Options.OnEnd]
// and [Options.OnLost] have returned. Streams can still be read and resumed. If ctx
// ends first, Shutdown cancels the handlers with [ErrShutdown], gives them a
// quarter of a second to return, and returns ctx's error. Their streams are partial.
//
// Call it before [http.Server.Shutdown], which waits for the readers, but knows
// nothing of handlers that have outlived their connections.
func (rl *Relay) Shutdown(ctx context.Context) error {
	rl.lost.stopWatching()
	if err := rl.runs.drain(ctx); err != nil {
		return err
	}
	return rl.lost.await(ctx)
}

// Ping asks once whether the store answers. It is for a readiness probe, which
// should allow for a short outage, as running streams do.
func (rl *Relay) Ping(ctx context.Context) error { return rl.store.Ping(ctx) }

// Stats are one relay's figures at one moment. They hold nothing about any one
// stream or owner.
type Stats struct {
	// Running is the number of handlers that run, whether or not they send a stream.
	Running int
	// Readers is the number of clients that are being sent a stream, or wait for an earlier run's headers.
	Readers int
	// RequestMemory is the bytes that count against [Options.MaxRequestMemory].
	RequestMemory int64
	// StoreMemory is the bytes that the store holds in this process, and
	// StoreMemoryLimit their bound. With Redis, these are events on their way to it.
	StoreMemory, StoreMemoryLimit int64

	// Resumes counts the requests that were given an earlier request's stream.
	Resumes int64
	// Unowned counts the streams that passed through, since their requests had no owner. See [Options.Anonymous].
	Unowned int64
	// Lost counts the runs of dead instances that this one has reported. See [Options.OnLost].
	Lost int64
	// StoreFailures counts the trips to the store that got no answer.
	StoreFailures int64
	// Refusals counts refused requests. Its keys are always bad_request, forbidden,
	// conflict, gone, too_large, owner_limit, request_memory, store_full,
	// store_down, shutdown, denied and auth_down.
	Refusals map[string]int64
}

// Stats returns the relay's figures. It does not wait for the store.
func (rl *Relay) Stats() Stats {
	stored := rl.store.Stats()
	return Stats{
		Running:          rl.runs.count(),
		Readers:          rl.sender.Readers(),
		RequestMemory:    rl.bodies.InUse(),
		StoreMemory:      stored.Bytes,
		StoreMemoryLimit: stored.Limit,
		Resumes:          rl.finder.resumes.Load(),
		Unowned:          rl.starter.unowned.count.Load(),
		Lost:             rl.lost.count.Load(),
		StoreFailures:    stored.Failures,
		Refusals:         rl.refuser.totals(),
	}
}

// A RunInfo describes a run that is under way. It holds no credential and no stream id.
type RunInfo struct {
	// LogID is what [LogID] returns for the run.
	LogID string
	// Path is that of its request, with no query.
	Path    string
	Started time.Time
	// Ended is set once its stream has, while the handler or [Options.OnEnd] has yet to return.
	Ended bool
	// Events and Bytes measure what has been handed to the store.
	Events, Bytes int64
}

// Runs lists the runs of this relay, oldest first. Other instances have their own.
func (rl *Relay) Runs() []RunInfo { return rl.runs.list() }
