package transport

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/sse"
)

func TestDecide(t *testing.T) {
	for name, tc := range map[string]struct {
		ending ending
		want   step
	}{
		"terminal, then a drop":         {ending{terminal: true, hasTerminal: true, tail: sse.WholeTail}, finish},
		"terminal, then half an event":  {ending{terminal: true, hasTerminal: true, clean: true, tail: sse.HalfTail}, finish},
		"close after MayEnd":            {ending{clean: true, mayEnd: true, hasTerminal: true, resumable: true}, finishWithTail},
		"drop after MayEnd":             {ending{mayEnd: true, hasTerminal: true}, fail},
		"close before the terminal":     {ending{clean: true, hasTerminal: true, resumable: true, onClose: CloseEnd}, reconnect},
		"the same, not resumable":       {ending{clean: true, hasTerminal: true}, fail},
		"drop":                          {ending{resumable: true}, reconnect},
		"drop, not resumable":           {ending{}, fail},
		"close, not resumable":          {ending{clean: true, onClose: CloseReconnect}, finishWithTail},
		"CloseEnd":                      {ending{clean: true, resumable: true, canProbe: true, onClose: CloseEnd}, finishWithTail},
		"CloseReconnect":                {ending{clean: true, resumable: true, saidDone: true, onClose: CloseReconnect}, reconnect},
		"CloseProbe after [DONE]":       {ending{clean: true, resumable: true, canProbe: true, saidDone: true}, finishWithTail},
		"CloseProbe":                    {ending{clean: true, resumable: true, canProbe: true, tail: sse.CommentTail}, probe},
		"CloseProbe with no cursor":     {ending{clean: true, resumable: true}, finishWithTail},
		"an empty probe":                {ending{clean: true, resumable: true, canProbe: true, idleLook: true}, finishWithTail},
		"a close that owes an event":    {ending{clean: true, resumable: true, canProbe: true, owed: true}, reconnect},
		"a close in a replay":           {ending{clean: true, resumable: true, midway: true, onClose: CloseEnd}, reconnect},
		"a tail":                        {ending{clean: true, resumable: true, tail: sse.WholeTail}, reconnect},
		"a tail, not resumable":         {ending{clean: true, tail: sse.HalfTail}, finishWithTail},
		"the same tail twice":           {ending{clean: true, resumable: true, tail: sse.PlausibleTail, sameTail: true}, finishWithTail},
		"the same, before the terminal": {ending{clean: true, resumable: true, hasTerminal: true, tail: sse.WholeTail, sameTail: true}, reconnect},
		"terminal tail, not resumable":  {ending{clean: true, hasTerminal: true, tail: sse.WholeTail, lastTail: true}, finishWithTail},
		"terminal tail":                 {ending{clean: true, hasTerminal: true, resumable: true, canProbe: true, tail: sse.WholeTail, lastTail: true}, confirm},
	} {
		assert.Equal(t, tc.want, decide(tc.ending), name)
	}
}
