package relay

import (
	"context"
	"net/http"
	"strconv"

	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/aisdk"
	"github.com/stitch/stitch/relay/internal/capture"
	"github.com/stitch/stitch/relay/internal/send"
)

// newRecorder returns the recorder for a 200 with this header, and how that is to be sent. It
// makes header describe the body as that is stored. The body's first bytes may not be known.
func newRecorder(r *run, header http.Header, codings decode.Codings, first []byte) (capture.Recorder, send.Format) {
	addMissing(header, r.job.turn.Header)
	if len(first) > 0 && lacksType(header) {
		header.Set("Content-Type", http.DetectContentType(first))
	}
	header.Del(wire.LengthHeader)
	length, declared := wire.ParseCount(header.Get("Content-Length"))
	if !declared || !codings.None() { // a decoder notices a cut by itself
		length = -1
	}

	config := capture.Config{Sink: r, Limit: r.options.MaxStreamSize, Unfinished: &r.unfinished}
	format := send.Format{ByByte: true, Length: -1}
	var recorder capture.Recorder
	switch {
	case !sse.IsMediaType(header.Get("Content-Type")):
		tracker := r.job.offer(r.catalog).ForRecords(header, false)
		recorder = capture.Bytes(config, length, tracker)
		// A gateway may have given the length of a known API's answer that was cut before it got there.
		if tracker == nil && length >= 0 {
			format.Length = length
			header.Set(wire.LengthHeader, strconv.FormatInt(length, 10))
		}
	case capture.OpeningOf(first) == sse.AsText:
		recorder = capture.RawBytes(config, r.job.offer(r.catalog).ForEvents(header))
	default:
		recorder = capture.Events(config, r.job.offer(r.catalog).ForEvents(header), r.job.turn.IsLast)
		format = send.Format{Bare: r.job.spec.Bare}
	}
	return capture.Decoding(codings, capture.Expecting(length, recorder)), format
}

// openStream makes a run a stream in the store, with this header.
func openStream(r *run, stored http.Header, byByte bool) error {
	if r.producer == nil {
		// The handler is being paid for already, so an outage is worth waiting out.
		if _, err := r.begin(store.Patience); err != nil {
			return err
		}
	}
	if message := r.job.turn.Continues; message != nil && r.job.spec.Name != "" {
		ctx, cancel := context.WithTimeout(r.ctx, quickAnswer)
		defer cancel()
		stored[aisdk.EarlierHeader] = message.Earlier(ctx, r.store, r.job.spec)
	}
	open := r.producer.Open
	if byByte {
		open = r.producer.OpenBytes
	}
	if err := open(r.values, stored); err != nil {
		return storeCause(err)
	}
	return nil
}
