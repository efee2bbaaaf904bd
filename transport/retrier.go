package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/failure"
)

// relayPatience is how long an outage of a relay is waited out by default. The work
// goes on without us, and its events are kept.
const relayPatience = 5 * time.Minute

// Why a retrier gives up.
var (
	errLeft       = errors.New("the caller has left")
	errNoAttempts = errors.New("no attempts are left")
	errNoToken    = errors.New("the limiter will never allow another")
)

// A retrier spaces and counts attempts, for the first connection and for reconnects alike.
type retrier struct {
	policy   *Policy
	caller   *caller
	reporter *reporter

	attempts int           // in a row, without progress
	finals   int           // the final answers in a row among them
	refusal  *refusal      // the last one among them
	firstAt  time.Time     // when the first of them was made
	span     time.Duration // from then to the last
}

// An outage is one run of attempts.
type outage struct {
	backoff   backoff
	probe     bool
	patient   bool // it lasts relayPatience, unless MaxAttempts is set
	immediate bool // its first attempt does not wait
	cursor    string
	// cause and refused are what went wrong last, and the response if there was one.
	cause   error
	refused *http.Response
}

// run calls try, after a wait each time, for as long as it asks for another
// attempt. try notes in o what went wrong, and must see that cancel is called.
// The error is errLeft, errNoAttempts or errNoToken.
func (r *retrier) run(o *outage, try func(ctx context.Context, cancel context.CancelFunc) (again bool)) error {
	for first := true; r.hasAttempts(o); first = false {
		if r.caller.err() != nil {
			return errLeft
		}
		var wait time.Duration
		if !first || !o.immediate {
			wait = o.backoff.wait(r.attempts+1, o.refused)
		}
		attempt := Attempt{Number: r.attempts + 1, Cause: o.cause, Wait: wait, Cursor: o.cursor, Probe: o.probe}
		if o.refused != nil {
			attempt.Status = o.refused.StatusCode
		}
		r.reporter.attempt(attempt)

		ctx, cancel := r.caller.beginAttempt()
		if err := r.pause(ctx, wait); err != nil {
			cancel()
			return err
		}
		r.count()
		if !try(ctx, cancel) {
			return nil
		}
	}
	return errNoAttempts
}

func (r *retrier) hasAttempts(o *outage) bool {
	patient := o.patient && r.policy.MaxAttempts == 0
	return r.attempts < r.policy.attemptLimit() || (patient && r.span <= relayPatience)
}

func (r *retrier) count() {
	if r.attempts == 0 {
		r.firstAt = time.Now()
	}
	r.attempts++
	r.span = time.Since(r.firstAt)
}

// weigh counts an answer, whose response may be nil, and returns what to take it for.
// A final one is transient until Policy.MaxRefusals have come in a row.
func (r *retrier) weigh(kind answerKind, resp *http.Response) answerKind {
	if !kind.isFinal() {
		r.finals = 0
		return kind
	}
	r.finals++
	if r.finals >= r.policy.MaxRefusals || (resp != nil && resp.StatusCode == http.StatusGone) {
		return kind
	}
	return gotTransient
}

// noteRefusal keeps a refusal for the error, should the stream end partial.
func (r *retrier) noteRefusal(refused *refusal) {
	if refused != nil {
		r.refusal = refused
	}
}

// reset starts the count afresh, after progress.
func (r *retrier) reset() {
	r.attempts = 0
	r.refusal = nil
}

// exhausted words an error of run's.
func (r *retrier) exhausted(o *outage, err error) *problem {
	if errors.Is(err, errNoAttempts) {
		return &problem{ErrExhausted, fmt.Errorf("%d made no progress; the last: %w", r.attempts, o.cause), failure.MaxAttempts}
	}
	return &problem{ErrExhausted, fmt.Errorf("%w; %w", err, o.cause), failure.Limiter}
}

// limiterTurn makes streams take turns at a limiter. A rate.Limiter reads the
// clock before it takes its own lock, and credits the time twice when callers
// then overtake one another, so that a crowd gets more than its rate.
var limiterTurn sync.Mutex

// pause sleeps for wait, and then until the limiter has a token. Limiter.Wait will
// not do: it fails at once, with an untyped error, when the token would come after
// the context's deadline.
func (r *retrier) pause(ctx context.Context, wait time.Duration) error {
	if !r.caller.sleep(ctx, wait) {
		return errLeft
	}
	limiterTurn.Lock()
	token := r.policy.Limiter.Reserve()
	limiterTurn.Unlock()

	err := errNoToken
	if delay := token.Delay(); delay != rate.InfDuration {
		if r.caller.sleep(ctx, delay) {
			return nil
		}
		err = errLeft
	}
	limiterTurn.Lock()
	defer limiterTurn.Unlock()
	token.Cancel()
	return err
}
