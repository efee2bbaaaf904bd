// Package relay makes a Server-Sent Events handler resumable.
//
//	http.Handle("/generate", relay.New(handler, relay.Options{}))
//
// The handler runs once, apart from its connection, and its events are kept. A client
// that loses its connection asks for the rest, and the handler knows nothing of
// it. Stitch's clients and a browser's EventSource do so by themselves.
//
// The relay is for finite streams that cost something to make again, such as a
// model's answer or a job's progress. It is not for endless feeds. A response
// that is no event stream passes through, unless [Options.Answers] picks its request.
//
// # Terms
//
// A run is one call of the handler, and its stream is the events that it wrote.
// A stream ends complete or partial. The reader of a partial stream gets what
// was stored and then a broken connection, never a clean end.
//
// Only a stream's owner can read or stop it. That is the credential that started
// it, or whoever [Options.Owner] says is asking.
//
// A stream can be found in three ways:
//
//   - Its location, the response's Content-Location, holds its random id. GET
//     resumes there, and DELETE stops the run. A client may choose the id itself,
//     and so has the location even if no response came.
//   - A key, by default the Idempotency-Key header, is chosen by the client for
//     one run. A request that repeats the key joins that run, so it is safe to
//     send again even if no response came.
//   - A name, from [Options.Name], is the application's id for a conversation of
//     many runs, and points to the newest. A page that has been reloaded finds
//     its stream by name, with [Relay.Follow]. [AISDK] sets this up for Vercel's
//     AI SDK.
//
// Keys and names are not secret, so they work only for a request with an owner.
//
// Streams are kept in memory, unless [Options.Store] says otherwise. With
// package redisstore or pgstore, any instance can serve any stream.
//
// # Surprises
//
// Leaving does not stop the work. The handler's context is cancelled when the
// run is stopped, has had no reader for [Options.Abandon], or cannot go on, and
// [context.Cause] says which. A Stop button must send DELETE or call [Relay.Stop].
//
// The handler may outlive its request. Its context keeps the request's values,
// so copy any that your router recycles.
//
// Mount the relay on a pattern with no method, since resumes are GETs and stops
// are DELETEs. Put authentication and CORS outside it, so that
// those requests pass through them too.
//
// The relay numbers the events itself. The handler's own ids, retry fields and
// comments are left out.
//
// A handler that returns has finished its stream. To fail, it panics with
// [net/http.ErrAbortHandler], or returns before the last event of a known API
// or of [Options.Terminal]. A handler that forwards to another server wants [Upstream].
//
// Call [Relay.Shutdown] before the server's own Shutdown.
package relay
