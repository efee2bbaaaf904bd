package resume

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/protocol"
)

func TestDecide(t *testing.T) {
	judged := func(v completion.Verdict) completion.Ending {
		return completion.Ending{Verdict: v, Acceptable: v != completion.Cut}
	}
	cut, closed, inTail, last := judged(completion.Cut), judged(completion.Closed), judged(completion.ClosedInTail), judged(completion.LastInTail)
	for name, tc := range map[string]struct {
		facts facts
		want  step
	}{
		"whole":                        {facts{Ending: judged(completion.Whole), way: idempotent, isFeed: true}, finish},
		"cut":                          {facts{Ending: cut, way: resend, onClose: protocol.CloseEnd}, askAgain},
		"cut, not resumable":           {facts{Ending: cut}, fail},
		"close, not resumable":         {facts{Ending: closed, onClose: protocol.CloseReconnect}, finish},
		"the same, of a feed":          {facts{Ending: closed, onClose: protocol.CloseReconnect, isFeed: true}, fail},
		"CloseEnd":                     {facts{Ending: closed, way: idempotent, onClose: protocol.CloseEnd}, finish},
		"CloseReconnect":               {facts{Ending: closed, way: resend, saidDone: true, onClose: protocol.CloseReconnect}, askAgain},
		"CloseProbe after [DONE]":      {facts{Ending: closed, way: idempotent, saidDone: true}, finish},
		"CloseProbe":                   {facts{Ending: closed, way: idempotent}, probe},
		"CloseProbe with no cursor":    {facts{Ending: closed, way: resend}, finish},
		"an empty probe":               {facts{Ending: closed, way: idempotent, emptyProbe: true}, finish},
		"a close that owes an event":   {facts{Ending: closed, way: idempotent, lostPartialEvent: true}, askAgain},
		"a tail":                       {facts{Ending: inTail, way: resend, wholeTail: true}, askAgain},
		"a tail, not resumable":        {facts{Ending: inTail}, finishWithTail},
		"the same, of a known API":     {facts{Ending: completion.Ending{Verdict: completion.ClosedInTail}}, fail},
		"the same tail twice":          {facts{Ending: inTail, way: resend, trustsTail: true}, finishWithTail},
		"the same, before the end":     {facts{Ending: cut, way: resend, trustsTail: true}, askAgain},
		"terminal tail, not resumable": {facts{Ending: last, wholeTail: true}, finishWithTail},
		"terminal tail":                {facts{Ending: last, way: idempotent, wholeTail: true}, confirm},
		"one that stops in its line":   {facts{Ending: last, way: idempotent}, askAgain},
	} {
		assert.Equal(t, tc.want, tc.facts.decide(), name)
	}
}
