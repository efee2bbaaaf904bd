package buffer

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestTheReaderGetsWhatWasPeekedAtAndWhatCameTooLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		go func() {
			io.WriteString(w, "early")
			time.Sleep(time.Minute)
			io.WriteString(w, " late")
			w.CloseWithError(io.ErrUnexpectedEOF)
		}()
		body, deadline := &Lookahead{ReadCloser: r}, time.Now().Add(time.Second)
		data, ok := body.Peek(3, deadline)
		assert.Equal(t, "ear", string(data))
		assert.True(t, ok)
		_, ok = body.Peek(3, deadline)
		assert.False(t, ok, "as many bytes are held as were allowed")

		data, _ = body.Peek(100, deadline)
		assert.Equal(t, "ly", string(data))
		_, ok = body.Peek(100, deadline)
		assert.False(t, ok)
		assert.Equal(t, deadline, time.Now())

		all, err := io.ReadAll(body)
		assert.Equal(t, "early late", string(all))
		assert.Equal(t, io.ErrUnexpectedEOF, err)
	})
}
