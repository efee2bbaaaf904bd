package protocol

import (
	"bytes"
	"encoding/json"
	"slices"
)

// hasOwnType reports whether e has an event field that says more than the standard's default.
func hasOwnType(e Event) bool { return len(e.Type) > 0 && string(e.Type) != "message" }

// typeOf returns an event's type: its event field or, since some servers send
// none, a member of its data.
func typeOf(e Event, name string) []byte {
	if hasOwnType(e) {
		return e.Type
	}
	return text(member(e.Data, name))
}

// named is met by an event whose [typeOf] is one of these, and whose data is whole.
// A type alone is no event to an SDK, and may be all that a cut has left of one.
func named(member string, types ...string) func(Event) bool {
	inData := TerminalJSON(member, types...)
	return func(e Event) bool {
		if hasOwnType(e) {
			return oneOf(e.Type, types) && len(e.Data) > 0 && (e.Data[0] != '{' || json.Valid(e.Data))
		}
		return member != "" && inData(e)
	}
}

// ofType is met by an event whose event field is one of these, and whose data is whole.
func ofType(types ...string) func(Event) bool { return named("", types...) }

// anyOf is met by an event that meets one of these rules.
func anyOf(rules ...func(Event) bool) func(Event) bool {
	return func(e Event) bool {
		return slices.ContainsFunc(rules, func(rule func(Event) bool) bool { return rule(e) })
	}
}

// isDone also finds [DONE] in the last chunk's event, where a server has left out the blank line between them.
func isDone(e Event) bool {
	before, found := bytes.CutSuffix(bytes.TrimSpace(e.Data), []byte("[DONE]"))
	return found && (len(before) == 0 || bytes.HasSuffix(before, []byte("}\n")))
}

// carriesError reports whether e's data has the top-level error member that
// OpenAI and Google use for a failure in the middle of a stream.
func carriesError(e Event) bool {
	if !mayHold(e.Data, `rror"`) { // a search stops at each first letter, and e is the commonest
		return false
	}
	switch string(member(e.Data, "error")) {
	case "", "null", "false", `""`:
		return false
	}
	return json.Valid(e.Data)
}

// isOpenAIError also takes an event of the type error, which OpenAI's newer APIs send.
var isOpenAIError = anyOf(named("type", "error"), carriesError)

func isDoneOrError(e Event) bool { return isDone(e) || carriesError(e) }

func oneOf(value []byte, set []string) bool {
	return value != nil && slices.ContainsFunc(set, func(s string) bool { return s == string(value) })
}

func startsWith(value []byte, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return len(value) >= len(p) && string(value[:len(p)]) == p })
}
