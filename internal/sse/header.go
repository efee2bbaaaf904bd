package sse

import (
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/request"
)

// MediaType is the media type of an event stream.
const MediaType = "text/event-stream"

// HasType reports whether a Content-Type, or one item of an Accept header, names one of these
// media types, which are separated by commas. It does not allocate.
func HasType(contentType, mediaTypes string) bool {
	name := withoutParameters(contentType)
	for mediaType := range strings.SplitSeq(mediaTypes, ",") {
		if strings.EqualFold(name, withoutParameters(mediaType)) {
			return true
		}
	}
	return false
}

// IsMediaType is HasType for an event stream.
func IsMediaType(value string) bool { return strings.EqualFold(withoutParameters(value), MediaType) }

func withoutParameters(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.TrimSpace(name)
}

// MediaTypeOf returns the name in a header's Content-Type, in lower case.
func MediaTypeOf(h http.Header) string {
	return strings.ToLower(withoutParameters(h.Get("Content-Type")))
}

// IsStream reports whether a response with this status and header is an event stream.
func IsStream(status int, h http.Header) bool {
	types := h["Content-Type"] // every response is asked, and Get would check the key's case each time
	return status == http.StatusOK && len(types) > 0 && IsMediaType(types[0])
}

// Accepts reports whether a request's Accept header, with its key in any letter
// case, names an event stream. It does not allocate.
func Accepts(h http.Header) bool {
	for key, values := range h {
		if !strings.EqualFold(key, "Accept") {
			continue
		}
		for _, value := range values {
			for item := range strings.SplitSeq(value, ",") {
				if IsMediaType(item) {
					return true
				}
			}
		}
	}
	return false
}

// AcceptsOnly reports whether a request's Accept header names an event stream and nothing else.
func AcceptsOnly(h http.Header) bool {
	accept := request.Get(h, "Accept")
	return IsMediaType(accept) && !strings.Contains(accept, ",")
}
