package reconnect

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/stitch/stitch/internal/failure"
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
	// WasDown says that an earlier attempt of the outage found the server out of order.
	WasDown bool

	conn   *Conn          // for a Stream
	unread *http.Response // in place of Refusal, for a first connection
}

func (r Result) as(verdict Result) Result {
	r.Kind, r.Problem = verdict.Kind, verdict.Problem
	return r
}

func (r Result) response() *http.Response {
	if r.unread != nil {
		return r.unread
	}
	return r.Refusal.Response()
}

// status returns 0 if no response came.
func (r Result) status() int {
	if resp := r.response(); resp != nil {
		return resp.StatusCode
	}
	return 0
}

// showsOutage tells a server that is down from one that is busy, or has an answer.
func (r Result) showsOutage() bool {
	status := r.status()
	return status == 0 || status >= http.StatusInternalServerError
}

// A classifier sorts the failed attempts of req.
type classifier struct {
	check retryablehttp.CheckRetry
	req   *http.Request
}

func (c classifier) ofError(err error) Result {
	if unsent, ok := errors.AsType[*unsentError](err); ok {
		return Result{Kind: unsent.kind, Problem: unsent.Problem}
	}
	retry, checkErr := c.retries(nil, err)
	r := Result{Kind: Fatal, Problem: checked(failure.ErrRejected, err, checkErr)}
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
	r := Result{Kind: Rejected, Problem: checked(sentinel, failure.Status(resp.StatusCode), checkErr)}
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

// A Refusal is an answer that is no stream, with the start of its body.
type Refusal struct {
	head http.Response
	Body []byte
}

// ReadRefusal closes resp's body. limit, if positive, may shorten the wait for it.
func ReadRefusal(resp *http.Response, limit time.Duration) *Refusal {
	r := &Refusal{head: http.Response{
		Status: resp.Status, StatusCode: resp.StatusCode, Header: resp.Header,
		Proto: resp.Proto, ProtoMajor: resp.ProtoMajor, ProtoMinor: resp.ProtoMinor,
	}}
	if body := resp.Body; body != nil {
		closeBody := sync.OnceFunc(func() { _ = body.Close() })
		defer closeBody()
		defer time.AfterFunc(shortest(refusalTime, limit), closeBody).Stop()
		r.Body, _ = io.ReadAll(io.LimitReader(body, RefusalSize)) // what came before an error is still worth having
	}
	r.head.ContentLength = int64(len(r.Body))
	return r
}

// Response returns the refusal with its body unread, or nil if there is none.
func (r *Refusal) Response() *http.Response {
	if r == nil {
		return nil
	}
	resp := r.head
	resp.Body = io.NopCloser(bytes.NewReader(r.Body))
	return &resp
}

// PutBack makes start, which has been read from resp's body, the start of it again.
func PutBack(resp *http.Response, start []byte) {
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}
}
