package protocol

import (
	"encoding/json"
	"net/http"

	"github.com/stitch/stitch/internal/request"
)

// A2A is the Agent2Agent protocol, 1.0 and 0.3: JSON-RPC by POST at any path, and
// REST at …/message:stream and …/tasks/{id}:subscribe. A stream is complete at an
// error or a final state, or at a close after a message or a state that waits for
// input.
//
// It is never reconnected. Its ids are random, and subscribing again gives a
// snapshot of the task, not the events that were missed. Without an A2A-Version header,
// only the opening event shows that JSON-RPC is A2A's.
func A2A() Protocol {
	rules := Rules{Name: "a2a", Terminal: endsTask, MayEnd: pausesTask, Reopens: continuesTask, Failed: failsTask}
	noCursor := refuse("an A2A server does not send missed events again; get the task, or subscribe again for a snapshot")

	certainPOST := rules
	certainGET := rules
	certainGET.Resume = noCursor
	rest := rules
	rest.Recognize = isA2ARESTEvent
	rpc := rules
	rpc.Recognize = isA2ARPCEvent
	rpc.AnyPath = true

	return func(r *http.Request) *Rules {
		subscribes := gets(r, "/tasks", ":subscribe")
		if !subscribes && r.Method != http.MethodPost {
			return nil
		}
		certain := request.Get(r.Header, "A2A-Version") != ""
		switch {
		case subscribes && certain:
			return &certainGET
		case subscribes:
			candidate := rest
			candidate.Resume = onceMoved(r, noCursor)
			return &candidate
		case certain:
			return &certainPOST
		case posts(r, "/message:stream") || postsTo(r, "/tasks", ":subscribe"):
			return &rest
		}
		return &rpc
	}
}

type a2aKind uint8

const (
	notA2A a2aKind = iota
	a2aMessage
	a2aStatus // a task, or an update of its status
	a2aArtifact
)

// An a2aEvent is what matters of an event, in either version and binding.
type a2aEvent struct {
	kind  a2aKind
	state []byte
	final bool // 0.3 marks a stream's last update
}

func readA2A(data []byte) a2aEvent {
	if result := member(data, "result"); result != nil {
		data = result
	}
	// 1.0, and REST in 0.3, wrap the object in a member that names its kind.
	var wrapped [4][]byte
	members(data, []string{"task", "statusUpdate", "artifactUpdate", "message"}, wrapped[:])
	for _, object := range wrapped {
		if startsWith(object, "{") {
			return readA2AObject(object)
		}
	}
	if oneOf(text(member(data, "kind")), []string{"task", "status-update", "artifact-update", "message"}) {
		return readA2AObject(data)
	}
	return a2aEvent{}
}

func readA2AObject(object []byte) a2aEvent {
	var v [4][]byte
	members(object, []string{"status", "final", "artifact", "messageId"}, v[:])
	state := text(member(v[0], "state"))
	switch {
	case state != nil:
		return a2aEvent{kind: a2aStatus, state: state, final: string(v[1]) == "true"}
	case v[2] != nil:
		return a2aEvent{kind: a2aArtifact}
	case v[3] != nil:
		return a2aEvent{kind: a2aMessage}
	}
	return a2aEvent{}
}

var (
	a2aFinalStates = []string{
		"TASK_STATE_COMPLETED", "TASK_STATE_FAILED", "TASK_STATE_CANCELED", "TASK_STATE_CANCELLED", "TASK_STATE_REJECTED",
		"completed", "failed", "canceled", "rejected",
	}
	a2aWaitingStates = []string{"TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED", "input-required", "auth-required"}
)

func (a a2aEvent) ends() bool { return a.final || oneOf(a.state, a2aFinalStates) }

func (a a2aEvent) pauses() bool { return a.kind == a2aMessage || oneOf(a.state, a2aWaitingStates) }

func isA2ARPCEvent(e Event) bool {
	return hasAny(e.Data, "jsonrpc") && readA2A(e.Data).kind != notA2A
}

// isA2ARESTEvent takes an error too: that is all that a subscription to a finished task gets.
func isA2ARESTEvent(e Event) bool {
	return readA2A(e.Data).kind != notA2A || hasAny(member(e.Data, "error"), "code")
}

func endsTask(e Event) bool {
	return string(e.Type) == "error" || carriesError(e) || (readA2A(e.Data).ends() && json.Valid(e.Data))
}

func failsTask(e Event) bool {
	return string(e.Type) == "error" || carriesError(e) || oneOf(readA2A(e.Data).state, []string{"TASK_STATE_FAILED", "failed"})
}

func pausesTask(e Event) bool { return readA2A(e.Data).pauses() && json.Valid(e.Data) }

func continuesTask(e Event) bool {
	a := readA2A(e.Data)
	return a.kind != notA2A && !a.pauses() && !a.ends()
}
