package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/request"
)

// A dialer sends a stream's reconnects and follows their redirects. An inner
// http.Client will not do, as it passes keys, bodies and the query on to other hosts.
type dialer struct {
	call    *call
	silence time.Duration // the longest wait for a response, or zero
	moved   *permanentRedirect
}

// An unsentError is a request that Stitch itself would not send.
type unsentError struct {
	*problem
	isRedirect bool
}

func (e *unsentError) Error() string { return e.cause.Error() }

func isUnsent(err error) bool { return errors.As(err, new(*unsentError)) }

// ask makes one attempt, under ctx. cancel is called once its response is done
// with. retire says that the stream has just timed out over HTTP/2; see sender.
func (d *dialer) ask(ctx context.Context, cancel context.CancelFunc, next *resumption, rules *Rules, retire bool) answer {
	conn, err := d.connect(ctx, cancel, next.req, retire)
	return classify(d.call, rules, next, conn, err)
}

// connect is ask, less the verdict. Its connection is nil if no response came.
func (d *dialer) connect(ctx context.Context, cancel context.CancelFunc, req *http.Request, retire bool) (*connection, error) {
	resp, err := d.dial(ctx, req, retire)
	if resp == nil {
		cancel()
		return nil, err
	}
	return newConnection(resp, cancel, d.call.policy), err
}

// dial sends start. With a refused redirect it returns that response beside the error.
func (d *dialer) dial(ctx context.Context, start *http.Request, retire bool) (*http.Response, error) {
	req := start
	var via []*http.Request
	if to := d.moved.target(start.URL); to != nil {
		via = append(via, start)
		var err error
		if req, err = d.redirect(via, to, d.moved.status); err != nil {
			return nil, err
		}
	}
	for allPermanent := true; ; {
		resp, err := d.send(ctx, req, retire)
		if err != nil || !isRedirect(resp.StatusCode) {
			return resp, err
		}
		via = append(via, req)
		location := resp.Header.Get("Location")
		to, err := req.URL.Parse(location)
		if err != nil || location == "" {
			return resp, refusedRedirect(errors.New("its Location is missing or malformed"))
		}
		if req, err = d.redirect(via, to, resp.StatusCode); err != nil {
			return resp, err
		}
		discard(resp)

		allPermanent = allPermanent && isPermanent(resp.StatusCode)
		if allPermanent {
			d.moved = newPermanentRedirect(start, req.Method, to)
		}
	}
}

// send makes one request. The jar's cookies are for the stream's own origin only.
func (d *dialer) send(ctx context.Context, req *http.Request, retire bool) (*http.Response, error) {
	policy := d.call.policy
	usesJar := policy.Jar != nil && origin.Same(req.URL, d.call.req.URL)
	req, err := request.Rewind(ctx, req)
	if err != nil {
		return nil, &unsentError{problem: &problem{ErrNotResumable, fmt.Errorf("the request's body could not be had again: %w", err), failure.None}}
	}
	if usesJar {
		addCookies(policy.Jar, req)
	}
	if err := d.call.prepare(req); err != nil {
		return nil, &unsentError{problem: userProblem(err, ErrRejected)}
	}
	resp, err := d.call.sender(d.silence).send(req, retire)
	if err != nil {
		return nil, err
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if usesJar {
		storeCookies(policy.Jar, req.URL, resp)
	}
	return resp, nil
}

// redirect returns the request that follows via, if it is allowed.
func (d *dialer) redirect(via []*http.Request, to *url.URL, status int) (*http.Request, error) {
	next, err := redirected(via, to, status)
	if err == nil {
		err = checkRedirect(d.call.policy, next, via)
	}
	if check := d.call.transport.clientRedirect; err == nil && check != nil {
		// The client's check may refuse, but what it adds to the request is not sent.
		err = check(next.Clone(next.Context()), via)
	}
	if err != nil {
		return nil, refusedRedirect(err)
	}
	return next, nil
}

func refusedRedirect(why error) error {
	cause := fmt.Errorf("a redirect was not followed: %w", why)
	return &unsentError{problem: &problem{ErrRejected, cause, failure.CheckRedirect}, isRedirect: true}
}
