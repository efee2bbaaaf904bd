package store

import "context"

// ByID has the methods of Stream for callers that still go by an id.
type ByID interface {
	Describe(ctx context.Context, id string) (Info, error)
	Read(ctx context.Context, id string, after int64) (Page, error)
	Watch(id string) (changed <-chan struct{}, release func())
	NoteReader(id string)
	NoteResume(id string)
	Stop(ctx context.Context, id string) error
}

// Shim implements ByID.
type Shim struct {
	Finder interface {
		Find(ctx context.Context, id string) (Stream, Info, error)
	}
}

// Describe implements ByID.
func (h Shim) Describe(ctx context.Context, id string) (Info, error) {
	_, info, err := h.Finder.Find(ctx, id)
	return info, err
}

// Read implements ByID.
func (h Shim) Read(ctx context.Context, id string, after int64) (Page, error) {
	s, _, err := h.Finder.Find(ctx, id)
	if err != nil {
		return Page{}, err
	}
	s.NoteReader()
	return s.Read(ctx, after)
}

// Watch implements ByID.
func (h Shim) Watch(id string) (changed <-chan struct{}, release func()) {
	if s, _, err := h.Finder.Find(context.Background(), id); err == nil {
		return s.Watch()
	}
	return nil, func() {}
}

// NoteReader implements ByID.
func (h Shim) NoteReader(id string) {
	if s, _, err := h.Finder.Find(context.Background(), id); err == nil {
		s.NoteReader()
	}
}

// NoteResume implements ByID.
func (h Shim) NoteResume(id string) {
	if s, _, err := h.Finder.Find(context.Background(), id); err == nil {
		s.NoteResume()
	}
}

// Stop implements ByID.
func (h Shim) Stop(ctx context.Context, id string) error {
	if s, _, err := h.Finder.Find(ctx, id); err == nil {
		return s.Stop(ctx)
	}
	return nil
}
