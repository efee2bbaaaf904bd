package store

import (
	"slices"
	"sync"
)

// A Hub wakes the goroutines that wait on a topic. The zero value is ready to use.
type Hub struct {
	mu      sync.RWMutex
	waiting map[string][]chan struct{}
}

// Watch signals after each Wake of topic. Signals that find one pending merge with it.
func (h *Hub) Watch(topic string) (signal <-chan struct{}, release func()) {
	c := make(chan struct{}, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.waiting == nil {
		h.waiting = map[string][]chan struct{}{}
	}
	h.waiting[topic] = append(h.waiting[topic], c)
	return c, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.waiting[topic] = slices.DeleteFunc(h.waiting[topic], func(other chan struct{}) bool { return other == c })
		if len(h.waiting[topic]) == 0 {
			delete(h.waiting, topic)
		}
	}
}

// Wake signals all who watch topic. It never waits for them.
func (h *Hub) Wake(topic string) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, c := range h.waiting[topic] {
		select {
		case c <- struct{}{}:
		default:
		}
	}
}
