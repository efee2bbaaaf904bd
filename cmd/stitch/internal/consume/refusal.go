// Package consume holds the words in which stitch tail and stitch check both tell of a stream.
package consume

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/sse"
)

// A refusal's body is read for readTime, up to readSize.
const (
	readTime = time.Second
	readSize = 64 << 10
)

// Refusal says why an answer is no stream. It does not quote the values of secrets.
func Refusal(resp *http.Response, secrets http.Header) error {
	contentType := resp.Header.Get("Content-Type")
	switch {
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("the server answered %d %s%s", resp.StatusCode, http.StatusText(resp.StatusCode), Quote(resp, secrets))
	case !decode.Of(resp.Header).None():
		return errors.New("the stream is compressed in a way that Stitch does not know")
	case sse.HasType(contentType, "application/json"):
		return fmt.Errorf("the answer is not an event stream: its Content-Type is %q; if it is a feed of JSON lines, name its cursor with --cursor-json", contentType)
	}
	return fmt.Errorf("the answer is not an event stream: its Content-Type is %q", contentType)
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
