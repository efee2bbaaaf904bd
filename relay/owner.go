package relay

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/stitch/stitch/internal/store"
)

// A DeniedError is how [Options.Authenticate] says that a request's credentials
// are missing or no longer good. The request then has no owner. If it is new, the
// handler decides what to do with it. If it is a resume or a stop and finds no
// stream, it is answered with Status, so that its client can sign in again.
type DeniedError struct {
	// Status is 401 or 403. Any other value means 401.
	Status int
	// Challenges are sent as WWW-Authenticate headers.
	Challenges []string
}

func (e *DeniedError) Error() string { return "the request's credentials were not accepted" }

var errAuthDown = errors.New("the check of credentials failed")

// An asker is whoever sent a request.
type asker struct {
	owner  string
	denied *DeniedError
}

// relays reports whether an asker's requests may start streams.
func (o *Options) relays(who asker) bool { return who.owner != "" || o.Anonymous }

// identify asks the application. Its error means that nobody can tell who is asking.
func (o *Options) identify(r *http.Request) (asker, error) {
	if o.Authenticate == nil {
		return asker{owner: o.Owner(r)}, nil
	}
	owner, err := o.Authenticate(r)
	if denied, ok := errors.AsType[*DeniedError](err); ok {
		return asker{denied: denied}, nil
	}
	if err != nil {
		return asker{}, fmt.Errorf("%w: %w", errAuthDown, err)
	}
	return asker{owner: owner}, nil
}

// mayOpen is true for anybody if the stream has no owner, since its URL is then its secret.
func (a asker) mayOpen(info store.Info) bool {
	return info.Owner == nobody || info.Owner == ownerDigest(a.owner)
}

// explain replaces "no such stream" by the reason why this asker cannot have found it.
func (a asker) explain(err error) error {
	if a.denied != nil && errors.Is(err, store.ErrGone) {
		return a.denied
	}
	return err
}
