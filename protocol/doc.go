// Package protocol says how well-known APIs end and resume their streams.
//
// The transport and the relay know those of [All] with no option. So a stream that its
// API can resume goes on after a drop, and an answer that was cut short ends in a
// *transport.Error instead of [io.EOF]. Import this package to add a protocol that
// All leaves out, or to describe an API of your own.
//
// # The model
//
// A [Protocol] is a function that looks at a request and returns [Rules], or nil if the
// request is not for its API. It goes by method, path and headers, never by host, so it
// serves gateways and compatible servers too. The rules answer three questions:
//
//   - Is this stream the API's? A path is only a hint, so most rules apply only once
//     a response header or an event has the API's shape. That is the evidence. A
//     stream with none is treated as if no protocol had claimed it.
//   - Where does it end? A terminal event, such as [DONE], makes a stream complete.
//     Some APIs may stop after an earlier event, such as a finish_reason: a clean
//     close is then the end, and a broken connection is still an error.
//   - How does it resume? The cursor is the place that a stream has reached, and
//     the rules turn it into a request for the rest.
//
// For an API of your own, give [ForPath] rules built from [JSONCursor],
// [ResumeQuery] and the Terminal functions. If it sends JSON lines, set Rules.MediaType.
//
// # Surprises
//
//   - Most LLM APIs cannot resume. Their protocols turn a silent cut into
//     transport.ErrNotResumable, and never send the POST again. Package relay
//     makes such an API resumable.
//   - An API's own error event ends its stream properly, with io.EOF. The event
//     reaches your SDK, which reports it, and the stream's Summary says that it failed.
//   - A stream that ends at a known API's path before its first event is partial,
//     whoever serves it: nothing has shown that it is another service's.
//   - The first protocol that fits wins, and yours are asked before the built-in ones.
//     [Query] and [EventSource] claim every GET.
package protocol
