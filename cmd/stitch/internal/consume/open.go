// Package consume holds what stitch tail and stitch check both do to a stream:
// open it, and put it into words.
package consume

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/sse"
)

// A refusal's body is read for readTime, up to readSize.
const (
	readTime = time.Second
	readSize = 64 << 10
)

// ErrNoContent is a server's way to say that a stream has nothing left.
var ErrNoContent = errors.New("the server answered 204 No Content")

// Open sends req, and returns its answer only if that is an event stream. Its
// errors quote neither the URL nor the values of secrets.
func Open(client *http.Client, req *http.Request, secrets http.Header) (*http.Response, error) {
	resp, err := client.Do(req)
	if err != nil {
		return nil, WithoutURL(err)
	}
	isStream := sse.IsStream(resp.StatusCode, resp.Header)
	if isStream && !sse.Encoded(resp.Header) {
		return resp, nil
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode == http.StatusNoContent:
		return nil, ErrNoContent
	case isStream:
		return nil, errors.New("the stream is compressed in a way that was not asked for")
	case resp.StatusCode == http.StatusOK:
		return nil, fmt.Errorf("the answer is not an event stream: its Content-Type is %q", resp.Header.Get("Content-Type"))
	}
	return nil, fmt.Errorf("the server answered %d %s%s", resp.StatusCode, http.StatusText(resp.StatusCode), Quote(resp, secrets))
}

// Quote reads the start of a refusal, and returns it as [failure.Quote] does.
func Quote(resp *http.Response, secrets http.Header) string {
	giveUp := time.AfterFunc(readTime, func() { _ = resp.Body.Close() })
	defer giveUp.Stop()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, readSize)) // whatever came is enough
	return failure.Quote(body, secrets)
}

// WithoutURL takes off the wrapper in which net/http quotes a URL and its query.
func WithoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}
