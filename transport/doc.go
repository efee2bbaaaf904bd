// Package transport provides an [http.RoundTripper] that keeps a Server-Sent
// Events stream going when its connection drops.
//
//	client := transport.Wrap(nil, transport.Policy{})
//
// The code that reads the response body does not change. It gets the same events
// with a drop as without one, or an [*Error] that says the stream is partial.
//
// To follow a feed, also across your own restarts, use package feed, or [Feed] and [Events].
//
// # The model
//
// A response that is an event stream gets a new Body, as does one of JSON lines from an
// API that Stitch knows. Others are left alone. That body hands over the server's own
// bytes, one whole event after another. When the connection ends too soon, Read asks the
// server for the rest, leaves out what the server sends twice, and goes on. If there is
// no safe way to ask, as for most POSTs, Read returns an [*Error].
//
// A [Policy] holds what you decide: waits, limits and hooks. [Rules] hold what is
// true of an API: where its cursor is, how it ends, and how to ask for the rest. A
// [Protocol] picks the rules for a request. Those of well-known APIs, from package
// protocol, are built in; any other stream is standard SSE.
//
// # Terms
//
//   - The cursor is the place that a stream has reached: its last id field, or
//     what Rules.Cursor finds.
//   - A drop is a read error, a timeout, or a clean end in the middle of an event.
//   - A close is a clean end between events. It may or may not be the stream's end.
//   - The terminal event is the one that makes a stream complete.
//   - An outage is the time from a drop until the next connection, and an attempt
//     is one request in it. A refusal is an answer to an attempt that is no stream.
//   - Progress means that the cursor has moved, or that a connection has lasted ten
//     seconds. Policy.MaxAttempts counts the attempts since then.
//   - A probe is an attempt after a close, to find out whether that was the end.
//   - A replay is events that a resumed connection sends again.
//
// # Surprises
//
// SSE has no mark for the end. So a GET whose events have ids is probed once when
// it closes: it ends up to a second and one request later than without Stitch, and a
// server that ignores Last-Event-ID does its work again. Rules.Terminal or
// [CloseEnd] turns that off. A feed that must never end wants [Feed].
//
// A clean cut can be told from the end only if the API has a terminal event and
// Stitch knows of it. Summary.Presumed says when it could not.
//
// The request's context and http.Client.Timeout bound the whole stream, reconnects included.
//
// Reconnects happen below the http.Client. Middleware that must see each of them,
// such as one that adds a token, goes below Stitch; or use Policy.Prepare.
//
// No client can see events that a server silently skips.
package transport
