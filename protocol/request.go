package protocol

import (
	"io"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/outline"
	"github.com/stitch/stitch/internal/request"
)

// Matching must not allocate: every request of a program passes through it.

func pathOf(r *http.Request) string {
	if r.URL == nil {
		return ""
	}
	path := r.URL.Path
	if endsWith(path, "/") {
		return path[:len(path)-1]
	}
	return path
}

// endsWith is strings.HasSuffix, but quicker to say no: most paths differ in the first byte that it compares.
func endsWith(path, suffix string) bool {
	at := len(path) - len(suffix)
	return suffix == "" || (at >= 0 && path[at] == suffix[0] && path[at:] == suffix)
}

// posts reports whether r is a POST to a path with one of these ends.
func posts(r *http.Request, suffixes ...string) bool {
	if r.Method != http.MethodPost {
		return false
	}
	path := pathOf(r)
	for _, suffix := range suffixes {
		if endsWith(path, suffix) {
			return true
		}
	}
	return false
}

// gets reports whether r is a GET of …collection/{id}suffix.
func gets(r *http.Request, collection, suffix string) bool {
	return request.IsGET(r) && namesItem(pathOf(r), collection, suffix)
}

// postsTo reports whether r is a POST to …collection/{id}suffix.
func postsTo(r *http.Request, collection, suffix string) bool {
	return r.Method == http.MethodPost && namesItem(pathOf(r), collection, suffix)
}

// namesItem reports whether path is …collection/{id}suffix.
func namesItem(path, collection, suffix string) bool {
	if !endsWith(path, suffix) {
		return false
	}
	slash := strings.LastIndexByte(path[:len(path)-len(suffix)], '/')
	return slash >= 0 && endsWith(path[:slash], collection)
}

// bodyAgain returns a new reader of r's body, or nil if there is none to be had,
// as behind httputil.ReverseProxy.
func bodyAgain(r *http.Request) io.ReadCloser {
	if r.GetBody == nil {
		return nil
	}
	body, err := r.GetBody()
	if err != nil {
		return nil
	}
	return body
}

// outlineOf returns the short fields of r's JSON body, or nil if there is none to be
// had. A body can be large, so rules ask for it only when a verdict depends on it.
func outlineOf(r *http.Request) []byte {
	body := bodyAgain(r)
	if body == nil {
		return nil
	}
	defer body.Close()
	return outline.Of(body)
}
