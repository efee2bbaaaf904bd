package transport

import (
	"context"
	"net/http"

	"github.com/hashicorp/go-retryablehttp"
)

// withoutRetries returns base for Stitch's own attempts, each of which must be one
// request. If base is retryablehttp's, all of it but its retries still applies.
func withoutRetries(base http.RoundTripper) http.RoundTripper {
	retrying, ok := base.(*retryablehttp.RoundTripper)
	if !ok {
		return base
	}
	single := &retryablehttp.Client{
		CheckRetry:   func(context.Context, *http.Response, error) (bool, error) { return false, nil },
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	if own := retrying.Client; own != nil { // its first request fills in a nil one
		single.HTTPClient = own.HTTPClient
		single.Logger = own.Logger
		single.RequestLogHook = own.RequestLogHook
		single.ResponseLogHook = own.ResponseLogHook
	}
	return &retryablehttp.RoundTripper{Client: single}
}
