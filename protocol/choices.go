package protocol

import (
	"bytes"
	"encoding/json"
	"math"
	"net/http"
	"slices"
)

// mostChoices bounds the memory that a server's index can claim. OpenAI allows
// 128 for each prompt. Higher indexes count as the last one.
const mostChoices = 4096

// A choiceFormat says how an API lays out the alternative answers of one request.
type choiceFormat struct {
	// list returns those of an event: an array, or one by itself.
	list   func(data []byte) []byte
	reason string // the member of each that says why it finished
	// hasText reports whether one of them adds to its answer.
	hasText func(choice []byte) bool
	// gaveUp reports whether a reason names a failure. It may be nil.
	gaveUp func(reason []byte) bool
	// wanted returns how many a request's body asks for, or 0 if it does not say.
	wanted func(body []byte) int
	// onlyEnd says that the API has no last event, so a reason is all that can show its end.
	onlyEnd bool
}

func listAt(name string) func([]byte) []byte {
	return func(data []byte) []byte { return member(data, name) }
}

// rules returns the rules of an API that may end once all of r's choices have finished.
func (f *choiceFormat) rules(name string, recognize func(Event) bool, r *http.Request) *Rules {
	c := &choices{format: f, request: r, lastIndex: -1}
	return &Rules{
		Name:       name,
		Recognize:  recognize,
		Terminal:   isDoneOrError,
		Failed:     carriesError,
		FalseEnd:   c.hidesFailure,
		MayEnd:     c.mayEnd,
		Reopens:    c.reopens,
		ConfirmEnd: c.areAllWanted,
	}
}

// each calls visit for the choices in a list.
func (f *choiceFormat) each(list []byte, visit func(choice []byte, index int, reason []byte)) {
	take := func(_, choice []byte) {
		var v [2][]byte
		members(choice, []string{"index", f.reason}, v[:])
		visit(choice, atMost(v[0], math.MaxInt32/16), v[1])
	}
	if startsWith(list, "{") {
		take(nil, list)
		return
	}
	entries(list, '[', take)
}

// hasContent reports whether an event adds to a choice.
func (f *choiceFormat) hasContent(e Event) (found bool) {
	f.each(f.list(e.Data), func(choice []byte, _ int, _ []byte) { found = found || f.hasText(choice) })
	return found
}

type choiceState uint8

const (
	choiceUnseen choiceState = iota
	choiceOpen
	choiceFinished
	// choiceDoubted has had more text, and a reason again: its server puts one on every chunk.
	choiceDoubted
)

// choices follows the alternative answers of one request, which finish one by one. Only
// text takes a finish back: Azure's filter results and some gateways' usage name it again.
type choices struct {
	format  *choiceFormat
	request *http.Request
	states  []choiceState // by index
	wanted  int           // read from the request once a verdict depends on it
	failed  bool          // the server gave up on one

	// Some servers count the tokens of their only choice in its index.
	lastIndex  int
	realIndex  bool // an event has shown that this one does not
	countEnded bool // for all that is known it does, and the latest token had a reason
}

// mayEnd notes an event, and reports whether it is whole and every choice has finished.
func (c *choices) mayEnd(e Event) bool {
	c.note(e.Data)
	return c.allFinished() && json.Valid(e.Data)
}

// reopens notes an event, and reports whether it began another choice or added to a finished one.
func (c *choices) reopens(e Event) bool {
	c.note(e.Data)
	return !c.allFinished()
}

// hidesFailure reports whether e is the [DONE] of an answer that the server gave up on.
func (c *choices) hidesFailure(e Event) bool { return c.failed && isDone(e) }

func (c *choices) allFinished() bool { return !c.failed && (c.countEnded || c.finished() > 0) }

// finished returns how many choices have finished, or 0 while one is under way.
func (c *choices) finished() (n int) {
	if slices.Contains(c.states, choiceOpen) || slices.Contains(c.states, choiceDoubted) {
		return 0
	}
	for _, state := range c.states {
		if state == choiceFinished {
			n++
		}
	}
	return n
}

// areAllWanted reports whether the request asked for no more choices than have finished.
func (c *choices) areAllWanted() bool {
	if c.wanted == 0 {
		c.wanted = max(c.format.wanted(outlineOf(c.request)), 1)
	}
	return c.finished() >= c.wanted || (c.countEnded && c.wanted == 1)
}

func (c *choices) note(data []byte) {
	if !c.onlyGoesOn(data) {
		c.read(data)
	}
}

// onlyGoesOn spares nearly every event a reading: while the first choice is
// under way, an event changes nothing unless it has a reason or another index.
func (c *choices) onlyGoesOn(data []byte) bool {
	const index = "x" // of that name's letters, the rarest is found the quickest
	return c.realIndex && !c.countEnded && c.states[0] == choiceOpen &&
		!mayHideName(data) && onlyAs(data, []byte(index), "0") && onlyAs(data, []byte(c.format.reason), "null")
}

func (c *choices) read(data []byte) {
	var checked, valid, second bool
	c.format.each(c.format.list(data), func(choice []byte, index int, reason []byte) {
		finishes := isFinishReason(reason)
		if finishes && !checked {
			checked, valid = true, json.Valid(data)
		}
		finishes = finishes && valid
		c.failed = c.failed || (finishes && c.format.gaveUp != nil && c.format.gaveUp(text(reason)))
		c.realIndex = c.realIndex || second
		second = true
		c.noteCount(choice, index, finishes)
		c.noteState(choice, min(index, mostChoices-1), finishes)
	})
}

func (c *choices) noteState(choice []byte, index int, finishes bool) {
	for len(c.states) <= index {
		c.states = append(c.states, choiceUnseen)
	}
	state := &c.states[index]
	goesOn := *state >= choiceFinished && c.format.hasText(choice)
	switch {
	case goesOn && finishes && !c.format.onlyEnd:
		*state = choiceDoubted
	case finishes:
		*state = choiceFinished
	case goesOn, *state == choiceUnseen:
		*state = choiceOpen
	}
}

// noteCount follows an index that rises with every event, as that of real choices does not for long.
func (c *choices) noteCount(choice []byte, index int, finishes bool) {
	switch {
	case c.realIndex:
		c.countEnded = false
	case c.countEnded || slices.Contains(c.states, choiceFinished):
		c.realIndex = c.format.hasText(choice)
		c.countEnded = c.countEnded && !c.realIndex
	case finishes:
		// The reason may come in an event of its own, with an index that counts nothing.
		c.countEnded = c.lastIndex >= 0 && (index > c.lastIndex || c.lastIndex >= 2)
	default:
		c.realIndex = index <= c.lastIndex
	}
	c.lastIndex = index
}

// notYet are the words that servers send, in any letter case, where null is meant.
var notYet = []string{"null", "none", "not_finished", "finish_reason_unspecified"}

// isFinishReason takes a name, or the number that Google's APIs send in its place on request.
func isFinishReason(value []byte) bool {
	name := text(value)
	if len(name) == 0 {
		return atMost(value, 1) == 1
	}
	return !slices.ContainsFunc(notYet, func(word string) bool { return bytes.EqualFold(name, []byte(word)) })
}

// namesFailure knows the reasons by which servers say that they gave up, such as vLLM's
// abort, Z.ai's network_error and DeepSeek's insufficient_system_resource. One that is
// only unusual, such as eos, is a proper end.
func namesFailure(reason []byte) bool {
	reason = bytes.ToLower(reason)
	return bytes.Contains(reason, []byte("error")) || startsWith(reason, "abort", "insufficient_")
}
