package request

import (
	"net"
	"net/http"
	"strings"
)

// NoteOrigin says in h, the header of a request that is sent on r's behalf, where r came
// from and which address its client used. What a proxy further out has said of that stays.
// r's peer goes last in each list, where a client cannot put an address of its own choice.
func NoteOrigin(h http.Header, r *http.Request) {
	if h.Get("X-Forwarded-Host") == "" && r.Host != "" {
		h.Set("X-Forwarded-Host", r.Host)
	}
	if h.Get("X-Forwarded-Proto") == "" {
		h.Set("X-Forwarded-Proto", "http") // the command has no TLS of its own
	}
	peer, _, err := net.SplitHostPort(r.RemoteAddr)
	if err != nil {
		return
	}
	appendItem(h, "X-Forwarded-For", peer)
	if h["Forwarded"] != nil {
		if strings.Contains(peer, ":") {
			peer = `"[` + peer + `]"` // RFC 7239, section 6
		}
		appendItem(h, "Forwarded", "for="+peer)
	}
}

// appendItem leaves one line, since some servers read only the first.
func appendItem(h http.Header, name, item string) {
	if before := strings.Join(h[name], ", "); before != "" {
		item = before + ", " + item
	}
	h[name] = []string{item}
}
