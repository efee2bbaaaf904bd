package protocol

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"
	"net/http"

	"github.com/stitch/stitch/internal/request"
)

// OpenAIImages is OpenAI's streamed images: POST …/images/generations and
// …/images/edits. It cannot resume. It is complete at [DONE], at an error, or once
// as many images have completed as the request's n asked for. If the request's body cannot
// be had again, a close after any completed image is the end.
func OpenAIImages() Protocol {
	return func(r *http.Request) *Rules {
		if !posts(r, "/images/generations", "/images/edits") {
			return nil
		}
		s := &images{request: r}
		return &Rules{
			Name:      "openai-images",
			Recognize: func(e Event) bool { return isPartialImage(e) || isCompletedImage(e) },
			Terminal:  s.terminal,
			Failed:    isOpenAIError,
			MayEnd:    s.mayEnd,
			Reopens:   isPartialImage,
		}
	}
}

var (
	isPartialImage   = named("type", "image_generation.partial_image", "image_edit.partial_image")
	isCompletedImage = named("type", "image_generation.completed", "image_edit.completed")
)

// images counts the completed images of one request, since their events have no index.
type images struct {
	request   *http.Request
	completed int
	wanted    int // read when the first has completed; 0 if the request cannot tell
}

func (s *images) terminal(e Event) bool {
	if !isCompletedImage(e) {
		return isOpenAIError(e) || isDone(e)
	}
	if s.completed == 0 {
		s.wanted = wantedImages(s.request)
	}
	s.completed++
	return s.wanted > 0 && s.completed >= s.wanted
}

// mayEnd takes any completed image for the last, if the request's body cannot be had again.
func (s *images) mayEnd(e Event) bool {
	return s.request.GetBody == nil && isCompletedImage(e)
}

// wantedImages returns n, from JSON or from an edit's form, or 0 if the body cannot be had again.
func wantedImages(r *http.Request) int {
	if r.GetBody == nil {
		return 0
	}
	var n []byte
	_, parameters, _ := mime.ParseMediaType(request.Get(r.Header, "Content-Type"))
	if boundary := parameters["boundary"]; boundary != "" {
		n = formNumber(r, boundary, "n")
	} else {
		n = member(outlineOf(r), "n")
	}
	return max(atMost(n, mostChoices), 1)
}

// formNumber returns a short field of a multipart form, without holding the form's files in memory.
func formNumber(r *http.Request, boundary, name string) []byte {
	const longest = 32
	body := bodyAgain(r)
	if body == nil {
		return nil
	}
	defer body.Close()
	form := multipart.NewReader(body, boundary)
	for {
		part, err := form.NextPart()
		if err != nil {
			return nil
		}
		if part.FormName() == name {
			value, _ := io.ReadAll(io.LimitReader(part, longest)) // a body that was sent whole reads whole
			return bytes.TrimSpace(value)
		}
	}
}
