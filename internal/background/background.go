// Package background knows how to cancel work that goes on at a server after its
// request has ended, as a background response of OpenAI's does.
package background

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// longestOpening bounds the search for response.created, which repeats the request's instructions and tools.
const longestOpening = 4 << 20

// Work is what one request may have started in the background.
type Work struct {
	request *http.Request
	id      atomic.Pointer[string] // set once the server has named a background response
}

// Asked reports whether req, whose body has this outline, asks for work in the background.
func Asked(req *http.Request, outline []byte) bool {
	var fields struct {
		Background bool `json:"background"`
	}
	return createsResponse(req) && json.Unmarshal(outline, &fields) == nil && fields.Background
}

func createsResponse(req *http.Request) bool {
	return req.Method == http.MethodPost && strings.HasSuffix(strings.TrimSuffix(req.URL.Path, "/"), "/responses")
}

// Watch wraps resp.Body, whose bytes must be decoded, to learn from its first events
// whether req has started work in the background. It returns nil, and leaves resp
// alone, for a request that cannot have.
func Watch(req *http.Request, resp *http.Response) *Work {
	if !createsResponse(req) || !sse.IsStream(resp.StatusCode, resp.Header) {
		return nil
	}
	w := &Work{request: req}
	resp.Body = &watchedBody{ReadCloser: resp.Body, work: w, framer: new(frame.New(frame.Events, 0))}
	return w
}

// CancelRequest returns the request that cancels the work, with the first request's
// credentials. It returns nil if w is nil, or if what has been read shows no such work.
// It may be called while the body is being read.
func (w *Work) CancelRequest(ctx context.Context) *http.Request {
	if w == nil || w.id.Load() == nil {
		return nil
	}
	id := *w.id.Load()
	cancel := w.request.Clone(ctx)
	request.MakeGET(cancel) // takes the body off
	cancel.Method = http.MethodPost
	cancel.RequestURI = ""
	cancel.URL.RawPath = strings.TrimSuffix(cancel.URL.EscapedPath(), "/") + "/" + url.PathEscape(id) + "/cancel"
	cancel.URL.Path = strings.TrimSuffix(cancel.URL.Path, "/") + "/" + id + "/cancel"
	// Under the first request's key, a server could take this for a repeat of that.
	for _, name := range []string{"Idempotency-Key", "Accept", request.CursorHeader} {
		request.Delete(cancel.Header, name)
	}
	return cancel
}

type watchedBody struct {
	io.ReadCloser
	work     *Work
	framer   *frame.Framer // nil once the search is over
	searched int
}

var errFound = errors.New("the response has been announced")

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.framer != nil {
		b.searched += n
		if b.framer.Feed(p[:n], b.work.see) != nil || b.searched > longestOpening {
			b.framer = nil
		}
	}
	return n, err
}

// see returns errFound at the first event that describes the response. The server's
// word counts, not the request's: a gateway may ignore the flag.
func (w *Work) see(block *sse.Block) error {
	var event struct {
		Response *struct {
			ID         string `json:"id"`
			Background bool   `json:"background"`
		} `json:"response"`
	}
	if !block.IsEvent() || json.Unmarshal(block.Data, &event) != nil || event.Response == nil {
		return nil //nolint:nilerr // a gateway may send events of its own first
	}
	if r := event.Response; r.Background && strings.Trim(r.ID, ".") != "" {
		w.id.Store(&r.ID)
	}
	return errFound
}
