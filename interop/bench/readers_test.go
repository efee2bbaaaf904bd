package bench

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"

	launchdarkly "github.com/launchdarkly/eventsource"
	"github.com/openai/openai-go/v3/packages/ssestream"
	r3labs "github.com/r3labs/sse/v2"
	gosse "github.com/tmaxmax/go-sse"

	"github.com/stitch/stitch/transport"
)

const largestEvent = 32 << 20

// A reader takes a stream to its end. It returns the bytes of data that it
// found in the events, or -1 if it only copies.
type reader struct {
	name string
	read func(client *http.Client, url string) (int, error)
}

var (
	plain  = reader{"plain", body(false, copyAll)}
	stitch = reader{"stitch", body(true, copyAll)}
	// The peers parse, so Stitch is also measured with a consumer that does.
	readers = []reader{
		stitch, {"stitch+lines", body(true, scanLines)},
		{"stitch+Events", body(true, readEvents)}, {"Events", body(false, readEvents)},
		{"go-sse", body(false, readGoSSE)}, {"launchdarkly", body(false, readLaunchDarkly)},
		{"r3labs", readR3labs}, {"openai-go", body(false, readOpenAI)},
	}
)

// policy is the README's, but that a close ends the stream, so that no run includes a probe's delay.
var policy = transport.Policy{Rules: transport.Rules{Close: transport.CloseEnd}}

func body(stitched bool, consume func(*http.Response) (int, error)) func(*http.Client, string) (int, error) {
	return func(client *http.Client, url string) (int, error) {
		if stitched {
			client = transport.Wrap(client, policy)
		}
		resp, err := client.Get(url)
		if err != nil {
			return 0, err
		}
		defer resp.Body.Close()
		return consume(resp)
	}
}

// copyAll hides io.Discard's ReadFrom, whose small buffer would slow the baseline.
func copyAll(resp *http.Response) (int, error) {
	_, err := io.Copy(struct{ io.Writer }{io.Discard}, resp.Body)
	return -1, err
}

func scanLines(resp *http.Response) (size int, err error) {
	lines := bufio.NewScanner(resp.Body)
	lines.Buffer(make([]byte, 32<<10), largestEvent)
	for lines.Scan() {
		if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: ")); ok {
			size += len(data)
		}
	}
	return size, lines.Err()
}

func readGoSSE(resp *http.Response) (size int, err error) {
	for e, err := range gosse.Read(resp.Body, &gosse.ReadConfig{MaxEventSize: largestEvent}) {
		if err != nil {
			return size, err
		}
		size += len(e.Data)
	}
	return size, nil
}

func readLaunchDarkly(resp *http.Response) (size int, err error) {
	for decoder := launchdarkly.NewDecoder(resp.Body); ; {
		e, err := decoder.Decode()
		if errors.Is(err, io.EOF) {
			return size, nil
		} else if err != nil {
			return size, err
		}
		size += len(e.Data())
	}
}

func readR3labs(client *http.Client, url string) (size int, err error) {
	c := r3labs.NewClient(url, r3labs.ClientMaxBufferSize(largestEvent))
	c.Connection = client
	err = c.SubscribeRaw(func(e *r3labs.Event) { size += len(e.Data) })
	return size, err
}

func readOpenAI(resp *http.Response) (size int, err error) {
	decoder := ssestream.NewDecoder(resp)
	for decoder.Next() {
		size += len(decoder.Event().Data) - 1 // it keeps a line end
	}
	return size, decoder.Err()
}

func readEvents(resp *http.Response) (size int, err error) {
	for m, err := range transport.Events(resp) {
		if err != nil {
			return size, err
		}
		size += len(m.Data)
	}
	return size, nil
}
