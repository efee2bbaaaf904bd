package store

import (
	"slices"
	"sync"
)

// Watchers are the goroutines that wait for one stream to change. The zero value is ready to use.
type Watchers struct {
	mu      sync.Mutex
	signals []chan struct{}
}

// Add returns a channel that signals after each Wake. Signals that find one pending merge with it.
func (w *Watchers) Add() <-chan struct{} {
	signal := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.signals = append(w.signals, signal)
	return signal
}

// Remove undoes the Add that returned signal.
func (w *Watchers) Remove(signal <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.signals = slices.DeleteFunc(w.signals, func(other chan struct{}) bool { return other == signal })
}

// Len returns the number of watchers.
func (w *Watchers) Len() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.signals)
}

// Wake signals all watchers. It never waits for them.
func (w *Watchers) Wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, signal := range w.signals {
		select {
		case signal <- struct{}{}:
		default:
		}
	}
}
