package protocol

import (
	"encoding/json"
	"net/http"
	"slices"
)

// mostChoices bounds the memory that a server's index can claim. OpenAI allows
// 128 for each prompt. Higher indexes count as the last one.
const mostChoices = 4096

// A choiceFormat says how an API lays out the alternative answers of one request.
type choiceFormat struct {
	list   string // the member of an event that holds them
	reason string // the member of each that says why it finished
	// failures are the reasons by which a server says that it gave up.
	failures []string
	// wanted returns how many a request's body asks for, or 0 if it does not say.
	wanted func(body []byte) int
}

type choiceState uint8

const (
	choiceUnseen choiceState = iota
	choiceOpen
	choiceFinished
)

// choices follows the alternative answers of one request, which finish one by one.
// A finished one stays so: Azure's filter results and some gateways' usage name it again.
type choices struct {
	format  *choiceFormat
	request *http.Request
	states  []choiceState // by index
	wanted  int           // read from the request when the first finishes
	failed  bool          // the server gave up on one
}

// mayEnd notes an event, and reports whether it is whole and every choice has finished.
func (c *choices) mayEnd(e Event) bool {
	c.note(e.Data)
	return c.allFinished() && json.Valid(e.Data)
}

// reopens notes an event, and reports whether it began another choice.
func (c *choices) reopens(e Event) bool {
	c.note(e.Data)
	return !c.allFinished()
}

// hidesFailure reports whether e is the [DONE] of an answer that the server gave up on.
func (c *choices) hidesFailure(e Event) bool { return c.failed && isDone(e) }

func (c *choices) allFinished() bool {
	finished := 0
	for _, state := range c.states {
		if state == choiceFinished {
			finished++
		}
	}
	return !c.failed && c.wanted > 0 && finished >= c.wanted && !slices.Contains(c.states, choiceOpen)
}

func (c *choices) note(data []byte) {
	list := member(data, c.format.list)
	finishes := false
	c.each(list, func(index int, reason []byte) {
		for len(c.states) <= index {
			c.states = append(c.states, choiceUnseen)
		}
		c.states[index] = max(c.states[index], choiceOpen)
		finishes = finishes || isFinishReason(reason)
	})
	if !finishes || !json.Valid(data) {
		return
	}
	c.each(list, func(index int, reason []byte) {
		if isFinishReason(reason) {
			c.states[index] = choiceFinished
			c.failed = c.failed || oneOf(text(reason), c.format.failures)
		}
	})
	if c.wanted == 0 {
		c.wanted = max(c.format.wanted(readBody(c.request)), 1)
	}
}

func (c *choices) each(list []byte, visit func(index int, reason []byte)) {
	entries(list, '[', func(_, choice []byte) {
		var v [2][]byte
		members(choice, []string{"index", c.format.reason}, v[:])
		visit(atMost(v[0], mostChoices-1), v[1])
	})
}

// isFinishReason takes a name, or the number that Google's APIs send in its place on request.
func isFinishReason(value []byte) bool {
	name := text(value)
	return (len(name) > 0 && string(name) != "FINISH_REASON_UNSPECIFIED") || atMost(value, 1) == 1
}
