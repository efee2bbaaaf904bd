package reconnect

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
)

// A Kind sorts what an attempt can bring. Those from Rejected on are final.
type Kind uint8

// The kinds.
const (
	unexpected Kind = iota
	Stream
	NoContent
	NotYet       // a relay's 202: the run has no headers yet
	Transient    // a failure that another attempt may cure
	Rejected     // a refusal that a server might also give for a stream that is simply over
	Unauthorized // the server will not say, for want of credentials
	Fatal        // any other failure
)

// A Result is what came of an attempt.
type Result struct {
	Kind    Kind
	Problem *failure.Problem // for the failures; a transient one needs only a cause
	Refusal *Refusal         // the response, if there was one and it was no stream
	// WasDown says that an earlier attempt of the outage found the server out of order, and not just busy.
	WasDown bool
}

// Failed returns the result of an attempt that has this kind of problem.
func Failed(kind Kind, problem *failure.Problem) Result { return Result{Kind: kind, Problem: problem} }

// A classifier sorts the failed attempts of req.
type classifier struct {
	check retryablehttp.CheckRetry
	req   *http.Request
}

func (c classifier) ofError(err error) Result {
	switch unsent := failure.AsProblem(err); {
	case unsent != nil && errors.Is(err, errRedirect):
		return Failed(Rejected, unsent)
	case unsent != nil:
		return Failed(Fatal, unsent)
	}
	retry, checkErr := c.retries(nil, err)
	r := Failed(Fatal, checked(failure.ErrRejected, err, checkErr))
	if retry {
		r.Kind = Transient
	}
	return r
}

func (c classifier) ofStatus(resp *http.Response) Result {
	retry, checkErr := c.retries(resp, nil)
	sentinel := failure.ErrRejected
	if MeansExpired(resp.StatusCode) {
		sentinel = failure.ErrExpired
	}
	r := Failed(Rejected, checked(sentinel, failure.Status(resp.StatusCode), checkErr))
	switch resp.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		r.Kind, r.Problem.Remedy = Unauthorized, failure.RenewToken
	}
	switch {
	case retry:
		r.Kind = Transient
	case resp.StatusCode == http.StatusGone, checkErr != nil, retriedByDefault(resp, nil):
		r.Kind = Fatal
	}
	return r
}

// MeansExpired reports whether a status says that the server no longer has a stream.
func MeansExpired(status int) bool { return status == http.StatusNotFound || status == http.StatusGone }

// checked adds what the user's CheckRetry has to say of a failure.
func checked(sentinel, cause, checkErr error) *failure.Problem {
	if checkErr != nil {
		cause = fmt.Errorf("%w: %w", cause, checkErr)
	}
	return &failure.Problem{Sentinel: failure.SentinelOf(checkErr, sentinel), Cause: cause, Remedy: failure.CheckRetry}
}

// retries reports whether a failed attempt is worth another.
func (c classifier) retries(resp *http.Response, err error) (bool, error) {
	if err != nil {
		// retryablehttp knows a final error only directly inside a *url.Error.
		if cert, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			err = cert
		}
		err = &url.Error{Op: "reconnect", URL: c.req.URL.Scheme + "://" + c.req.URL.Host, Err: err}
	}
	if c.check != nil {
		return c.check(c.req.Context(), resp, err)
	}
	return retriedByDefault(resp, err), nil
}

func retriedByDefault(resp *http.Response, err error) bool {
	if err == nil {
		switch resp.StatusCode {
		case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooEarly:
			return true
		}
	}
	retry, _ := retryablehttp.DefaultRetryPolicy(context.Background(), resp, err) // its error is only the context's
	return retry
}

// A refusal's body is read up to this size, for this long at most.
const (
	RefusalSize = 64 << 10
	refusalTime = time.Second
)

// A Refusal is an answer that is no stream, with the start of its body. Its methods allow for nil.
type Refusal struct {
	head http.Response
	Body []byte
}

func newRefusal(resp *http.Response, body []byte) *Refusal {
	return &Refusal{Body: body, head: http.Response{
		Status: resp.Status, StatusCode: resp.StatusCode, Header: resp.Header, ContentLength: int64(len(body)),
		Proto: resp.Proto, ProtoMajor: resp.ProtoMajor, ProtoMinor: resp.ProtoMinor,
	}}
}

// ReadRefusal closes resp's body. limit, if positive, may shorten the wait for it.
func ReadRefusal(resp *http.Response, limit time.Duration) *Refusal {
	defer request.Discard(resp)
	return newRefusal(resp, ReadAhead(resp, shortest(refusalTime, limit)))
}

// ReadAhead returns as much of a refusal's body as comes in time. Its reader still gets all of it.
func ReadAhead(resp *http.Response, wait time.Duration) []byte {
	body := &buffer.Lookahead{ReadCloser: cmp.Or[io.ReadCloser](resp.Body, http.NoBody)}
	resp.Body = body
	for deadline, more := time.Now().Add(wait), true; more; {
		_, more = body.Peek(RefusalSize, deadline)
	}
	start, _ := body.Peeked() // what came before an error is still worth having
	return start
}

// Response returns the refusal with its body unread.
func (r *Refusal) Response() *http.Response {
	if r == nil {
		return nil
	}
	resp := r.head
	resp.Body = io.NopCloser(bytes.NewReader(r.Body))
	return &resp
}

// status is 0 for nil.
func (r *Refusal) status() int { return cmp.Or(r, new(Refusal)).head.StatusCode }
