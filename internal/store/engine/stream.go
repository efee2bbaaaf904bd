package engine

import (
	"context"
	"errors"

	"github.com/stitch/stitch/internal/store"
)

// A stream is a store.Stream that goes by its id.
type stream struct {
	e  *Engine
	id string
}

func (s stream) Describe(ctx context.Context) (store.Info, error) { return s.e.Describe(ctx, s.id) }
func (s stream) Read(ctx context.Context, after int64) (store.Page, error) {
	return s.e.Read(ctx, s.id, after)
}
func (s stream) Watch() (<-chan struct{}, func()) { return s.e.Watch(s.id) }
func (s stream) NoteReader()                      { s.e.NoteReader(s.id) }
func (s stream) NoteResume()                      { s.e.NoteResume(s.id) }
func (s stream) Stop(ctx context.Context) error   { return s.e.Stop(ctx, s.id) }

// Find implements store.Backend.
func (e *Engine) Find(ctx context.Context, id string) (store.Stream, store.Info, error) {
	info, err := e.Describe(ctx, id)
	if err != nil {
		return nil, info, err
	}
	return stream{e, id}, info, nil
}

// StopEarly implements store.Backend.
func (e *Engine) StopEarly(context.Context, string, string) error { return errors.ErrUnsupported }

// Observe implements store.Backend.
func (e *Engine) Observe(store.Observer) func() { return func() {} }

type streamProducer struct {
	*producer
	stream stream
}

func (p streamProducer) Stream() store.Stream { return p.stream }
func (p streamProducer) Flush()               {}
