package relay

import "net/http"

// AISDK makes a chat endpoint of Vercel's AI SDK resumable, as
// useChat({resume: true}) expects. Its requests need an owner. The relay then serves:
//
//	POST Path              the handler, as a run named by the "id" in its JSON
//	GET  Path/{id}/stream  the running turn from its start, or 204
//	POST Path/{id}/stop    stops the running turn, if there is one; 204
//
// Route both Path and Path+"/" to the relay.
//
// A turn may continue the message of the turn before, as after a tool's approval.
// The stream route then sends the earlier turns first, if they are still kept and
// their start chunk has that message's id. If it cannot, or if the page ran one
// of their tools, it sends the header Stitch-Continues and the running turn alone.
//
// A stopped turn ends at once with the SDK's abort chunk and [DONE], so that
// every tab ends cleanly. The handler's context is cancelled with [ErrStopped],
// and it can write no more, whatever [Options.StopGrace] says. A stop from
// another origin gets 403, unless [Options.AllowOrigins] lists it.
type AISDK struct {
	// Path is the SDK's api option, such as "/api/chat", as the relay sees it.
	Path string
	// Allow reports whether a request may use chat ids. Nil allows all that have
	// an owner. Set it if some owners are shared by many people, who would
	// otherwise see each other's chats.
	Allow func(*http.Request) bool
}

func (a AISDK) allows(r *http.Request) bool { return a.Allow == nil || a.Allow(r) }
