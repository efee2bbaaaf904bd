package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/sse"
)

// An answerKind sorts what an attempt can bring.
type answerKind uint8

const (
	gotStream    answerKind = iota
	gotNoContent            // a 204
	gotNotYet               // a relay's 202: the run has no headers yet
	gotTransient            // a failure that another attempt may cure
	gotDeclined             // a final refusal that a server might also give for a stream that is simply over
	gotDenied               // the server will not say, for want of credentials
	gotFatal                // any other final failure
)

func (k answerKind) isFinal() bool { return k >= gotDeclined }

// An answer is what came of one attempt.
type answer struct {
	kind    answerKind
	conn    *connection // for gotStream
	problem *problem    // for the failures; a transient one has only a cause
	refusal *refusal    // the response, if there was one and it was no stream
}

// classify is the table under "Answers to a reconnect" in docs/behaviour.md. conn
// is nil if no response came, and is closed unless the answer is a stream.
func classify(c *call, rules *Rules, next *resumption, conn *connection, err error) answer {
	a := screen(c, rules, next.state, conn, conn != nil && isStream(conn.resp) && !sse.Encoded(conn.resp.Header), err)
	switch {
	case a.problem != nil:
		return a
	case a.refusal == nil:
		return answer{kind: gotStream, conn: conn}
	case conn.resp.StatusCode == http.StatusNoContent:
		return a.as(gotNoContent, nil)
	}
	return a.as(classifyStatus(c, a.refusal.response()))
}

// screen is the rows that every table starts with. Its answer has a problem if no response
// came, or if Rules.Verify refuses it. It has a refusal unless the body is wanted.
func screen(c *call, rules *Rules, state State, conn *connection, wanted bool, err error) answer {
	var a answer
	var resp *http.Response
	if conn != nil {
		resp = conn.resp
		if !wanted {
			a.refusal = readRefusal(conn)
			resp = a.refusal.response()
		}
	}
	if resp != nil && err == nil && rules.Verify != nil {
		if err := rules.Verify(resp, state); err != nil {
			_ = conn.close() // nothing more is wanted of it
			return a.as(gotFatal, userProblem(err, ErrRejected))
		}
	}

	switch unsent, isUnsent := errors.AsType[*unsentError](err); {
	case isUnsent && unsent.isRedirect:
		return a.as(gotDeclined, unsent.problem)
	case isUnsent:
		return a.as(gotFatal, unsent.problem)
	case err != nil:
		return a.as(classifyError(c, err))
	}
	return a
}

func (a answer) as(kind answerKind, p *problem) answer {
	a.kind = kind
	a.problem = p
	return a
}

func classifyError(c *call, err error) (answerKind, *problem) {
	retry, checkErr := checkRetry(c, nil, err)
	p := &problem{sentinelOf(checkErr, ErrRejected), withCheckError(err, checkErr), failure.CheckRetry}
	if retry {
		return gotTransient, p
	}
	return gotFatal, p
}

func classifyStatus(c *call, resp *http.Response) (answerKind, *problem) {
	retry, checkErr := checkRetry(c, resp, nil)
	p := &problem{sentinelOf(checkErr, ErrRejected), withCheckError(statusError(resp.StatusCode), checkErr), failure.CheckRetry}
	kind := gotDeclined
	if meansExpired(resp.StatusCode) {
		p.sentinel = sentinelOf(checkErr, ErrExpired)
	}
	switch resp.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		kind = gotDenied
		p.remedy = failure.RenewToken
	}
	switch {
	case retry:
		return gotTransient, p
	case resp.StatusCode == http.StatusGone, checkErr != nil, retriedByDefault(resp, nil):
		return gotFatal, p
	}
	return kind, p
}

func meansExpired(status int) bool { return status == http.StatusNotFound || status == http.StatusGone }

func withCheckError(cause, checkErr error) error {
	if checkErr == nil {
		return cause
	}
	return fmt.Errorf("%w: %w", cause, checkErr)
}

// checkRetry reports whether a failed attempt is worth another.
func checkRetry(c *call, resp *http.Response, err error) (bool, error) {
	if err != nil {
		// retryablehttp knows a final error only directly inside a *url.Error.
		if cert, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			err = cert
		}
		err = &url.Error{Op: "reconnect", URL: c.req.URL.Scheme + "://" + c.req.URL.Host, Err: err}
	}
	if c.policy.CheckRetry != nil {
		return c.policy.CheckRetry(c.req.Context(), resp, err)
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
