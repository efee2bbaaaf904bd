package relay

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"

	"github.com/stitch/stitch/internal/sse"
)

// AISDK makes a chat endpoint of Vercel's AI SDK resumable, as
// useChat({resume: true}) expects. It needs [Options.Owner]. The relay then serves:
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

// abortedTurn is the data of the events with which the SDK ends an aborted turn.
var abortedTurn = []string{`{"type":"abort"}`, sse.Done}

// chatRoutes serves AISDK's routes. A nil one has none.
type chatRoutes struct {
	path       string // escaped, with no slash at its end
	allow      func(*http.Request) bool
	origins    allowedOrigins
	protection http.CrossOriginProtection
	finder     *finder
}

func newChatRoutes(preset AISDK, origins allowedOrigins, f *finder) *chatRoutes {
	typed := strings.TrimSpace(preset.Path)
	if typed == "" {
		return nil
	}
	path := url.URL{Path: strings.TrimRight("/"+strings.TrimPrefix(typed, "/"), "/")}
	return &chatRoutes{path: path.EscapedPath(), allow: preset.Allow, origins: origins, finder: f}
}

func (c *chatRoutes) isTurn(r *http.Request) bool {
	return r.Method == http.MethodPost && c.isAtPath(r)
}

func (c *chatRoutes) isAtPath(r *http.Request) bool {
	return c != nil && strings.TrimSuffix(r.URL.EscapedPath(), "/") == c.path
}

// nameOf returns a turn's chat id. A body that has none is the handler's to refuse.
func (c *chatRoutes) nameOf(r *http.Request, body []byte) string {
	var fields struct {
		ID string `json:"id"`
	}
	if !c.allows(r) || json.Unmarshal(body, &fields) != nil {
		return ""
	}
	return fields.ID
}

func (c *chatRoutes) allows(r *http.Request) bool { return c.allow == nil || c.allow(r) }

// route splits Path/{id}/{action}. The SDK escapes an id's slashes.
func (c *chatRoutes) route(u *url.URL) (name, action string) {
	if c == nil {
		return "", ""
	}
	rest, ok := strings.CutPrefix(u.EscapedPath(), c.path+"/")
	escaped, action, _ := strings.Cut(rest, "/")
	name, err := url.PathUnescape(escaped)
	if !ok || err != nil {
		return "", ""
	}
	return name, action
}

func (c *chatRoutes) isRoute(u *url.URL) bool {
	_, action := c.route(u)
	return action == "stream" || action == "stop"
}

// serve answers r if it follows or stops a chat, and reports whether it does.
func (c *chatRoutes) serve(w http.ResponseWriter, r *http.Request) bool {
	name, action := c.route(r.URL)
	follows := action == "stream" && r.Method == http.MethodGet
	stops := action == "stop" && r.Method == http.MethodPost
	switch {
	case !follows && !stops:
		return false
	case stops && !c.origins.allows(r) && c.protection.Check(r) != nil:
		c.finder.refuser.refuse(w, r, forbidden.because("a page of another origin may not stop a chat, unless the relay allows that origin"))
	case !c.allows(r):
		c.finder.sender.sendNothing(w, r)
	case follows:
		c.finder.follow(w, r, name)
	default:
		c.finder.serveStop(w, r, name)
	}
	return true
}
