package transport

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/sse"
)

const (
	refusalSize = 64 << 10
	refusalTime = time.Second
)

type outcome uint8

const (
	connected outcome = iota
	tryAgain
	over // the server says that the stream is complete
	final
)

// A judgement is what came of an attempt.
type judgement struct {
	outcome outcome
	conn    *connection // if connected
	err     error       // why to try again
	failure *problem    // if final
	refusal *refusal
	// mayMeanOver marks a final answer that a server might give for a stream that has simply ended.
	mayMeanOver bool
}

func giveUp(sentinel, cause error, remedy failure.Remedy) judgement {
	return judgement{outcome: final, failure: &problem{sentinel, cause, remedy}}
}

// judge is the table under "Answers to a reconnect" in docs/behaviour.md. It
// closes resp, and calls release, unless the outcome is connected.
func (b *body) judge(resp *http.Response, err error, state State, release context.CancelFunc) judgement {
	if resp == nil {
		defer release()
		return b.judgeAnswer(nil, err, nil, state)
	}
	conn := newConnection(resp, release)
	var refused *refusal
	if !isStream(resp) || sse.Encoded(resp.Header) {
		refused = readRefusal(conn, b.policy.IdleTimeout)
		resp = refused.response()
	}
	j := b.judgeAnswer(resp, err, refused, state)
	if j.refusal = refused; j.outcome == connected {
		j.conn = conn
	} else {
		_ = conn.close() // nothing more is wanted of it
	}
	return j
}

func (b *body) judgeAnswer(resp *http.Response, err error, refused *refusal, state State) judgement {
	if own, ok := errors.AsType[*unsentError](err); ok {
		return judgement{outcome: final, failure: own.problem, mayMeanOver: own.isRedirect}
	}
	if resp != nil && b.rules.Verify != nil {
		if err := b.rules.Verify(resp, state); err != nil {
			return giveUp(sentinelOf(err, ErrRejected), err, failure.None)
		}
	}
	status := 0
	switch {
	case resp == nil:
	case refused == nil:
		return judgement{outcome: connected}
	case resp.StatusCode == http.StatusNoContent:
		return b.policy.noContent(b.rules.Terminal != nil && !b.stream.mayEnd)
	default:
		status, resp = resp.StatusCode, refused.response()
	}

	cause := err
	if cause == nil {
		cause = statusError(status)
	}
	retry, checkErr := b.checkRetry(resp, err)
	if checkErr != nil {
		cause = fmt.Errorf("%w: %w", cause, checkErr)
	}
	if retry {
		return judgement{outcome: tryAgain, err: cause}
	}
	j := giveUp(sentinelOf(checkErr, ErrRejected), cause, failure.CheckRetry)
	switch status {
	case http.StatusNotFound, http.StatusGone:
		j.failure.sentinel = sentinelOf(checkErr, ErrExpired)
	case http.StatusUnauthorized, http.StatusForbidden:
		j.failure.remedy = failure.RenewToken
	}
	j.mayMeanOver = resp != nil && status != http.StatusGone && checkErr == nil && !retryable(resp, nil)
	return j
}

// checkRetry decides whether a failed attempt is tried again.
func (c *call) checkRetry(resp *http.Response, err error) (bool, error) {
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
	return retryable(resp, err), nil
}

func retryable(resp *http.Response, err error) bool {
	if err == nil {
		switch resp.StatusCode {
		case http.StatusRequestTimeout, http.StatusConflict, http.StatusTooEarly:
			return true
		}
	}
	retry, _ := retryablehttp.DefaultRetryPolicy(context.Background(), resp, err) // its error is only the context's
	return retry
}

// A refusal is an answer that is no stream, with the start of its body.
type refusal struct {
	head http.Response
	body []byte
}

func readRefusal(conn *connection, idle time.Duration) *refusal {
	resp, limit := conn.resp, refusalTime
	if idle > 0 {
		limit = min(limit, idle)
	}
	timer := time.AfterFunc(limit, func() { _ = conn.close() })
	body, _ := io.ReadAll(io.LimitReader(resp.Body, refusalSize)) // what came before an error is still worth having
	timer.Stop()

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
