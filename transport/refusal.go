package transport

import (
	"bytes"
	"io"
	"net/http"
	"time"
)

// A refusal's body is read up to this size, for this long at most.
const (
	refusalSize = 64 << 10
	refusalTime = time.Second
)

// A refusal is an answer that is no stream, with the start of its body.
type refusal struct {
	head http.Response
	body []byte
}

// readRefusal closes conn.
func readRefusal(conn *connection) *refusal {
	limit := refusalTime
	if silence := conn.policy.silenceLimit(); silence > 0 {
		limit = min(limit, silence)
	}
	timer := time.AfterFunc(limit, func() { _ = conn.close() })
	body, _ := io.ReadAll(io.LimitReader(conn.body, refusalSize)) // what came before an error is still worth having
	timer.Stop()
	_ = conn.close() // nothing more is wanted of it

	resp := conn.resp
	return &refusal{body: body, head: http.Response{
		Status: resp.Status, StatusCode: resp.StatusCode,
		Proto: resp.Proto, ProtoMajor: resp.ProtoMajor, ProtoMinor: resp.ProtoMinor,
		Header: resp.Header, ContentLength: int64(len(body)),
	}}
}

// response returns the refusal with its body unread, or nil if there is none.
func (r *refusal) response() *http.Response {
	if r == nil {
		return nil
	}
	resp := r.head
	resp.Body = io.NopCloser(bytes.NewReader(r.body))
	return &resp
}
