package ssetest

import (
	"compress/gzip"
	"net/http"
	"sync"
)

// A compressor takes a megabyte, and EveryCut may need thousands.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// gzipWriter compresses above the cut, so that a cut counts the bytes as sent.
type gzipWriter struct {
	*cutWriter
	zip *gzip.Writer
}

func newGzipWriter(w *cutWriter) *gzipWriter {
	w.Header().Set("Content-Encoding", "gzip")
	zip, _ := compressors.Get().(*gzip.Writer)
	zip.Reset(w)
	return &gzipWriter{w, zip}
}

func (w *gzipWriter) WriteHeader(status int) {
	w.Header().Del("Content-Length")
	w.cutWriter.WriteHeader(status)
}

func (w *gzipWriter) Write(p []byte) (int, error) {
	w.Header().Del("Content-Length")
	return w.zip.Write(p)
}

func (w *gzipWriter) Flush() { _ = w.FlushError() }

func (w *gzipWriter) FlushError() error {
	if err := w.zip.Flush(); err != nil {
		return err
	}
	return w.cutWriter.FlushError()
}

func (w *gzipWriter) finish() {
	_ = w.zip.Close() // fails after a cut, and for a status that has no body
	compressors.Put(w.zip)
}

var _ http.Flusher = (*gzipWriter)(nil)
