package main

import (
	"context"
	"strings"
	"time"
)

const script = `I am a made-up model, so I have only one answer, but I give it slowly enough for you to interrupt.

Cut the connection, and I go on writing on the server while the page finds its way back. ` +
	`Reload, or open a second tab, and the answer picks up where I have got to. ` +
	`Press Stop, and what I have said so far is saved as stopped.

Whatever you try, I run once, and you get each word once. A stitch in time saves nine.`

// generate stands in for a model. It gives emit one word at a time, until ctx ends.
func generate(ctx context.Context, prompt string, pace time.Duration, emit func(word string)) error {
	for word := range strings.SplitAfterSeq("You wrote “"+prompt+"”. "+script, " ") {
		select {
		case <-time.After(pace):
			emit(word)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
