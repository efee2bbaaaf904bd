package transport

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/sse"
)

func TestDecide(t *testing.T) {
	for name, tc := range map[string]struct {
		ending ending
		want   step
	}{
		"terminal, then a drop":         {ending{end: terminalMark, needsEndMark: true, tail: sse.WholeTail}, finish},
		"terminal, then half an event":  {ending{end: terminalMark, needsEndMark: true, clean: true, tail: sse.HalfTail}, finish},
		"close after MayEnd":            {ending{clean: true, end: mayEndMark, needsEndMark: true, way: someWay}, finishWithTail},
		"drop after MayEnd":             {ending{end: mayEndMark, needsEndMark: true}, fail},
		"close before the terminal":     {ending{clean: true, needsEndMark: true, way: someWay, onClose: CloseEnd}, reconnect},
		"the same, not resumable":       {ending{clean: true, needsEndMark: true}, fail},
		"drop":                          {ending{way: someWay}, reconnect},
		"drop, not resumable":           {ending{}, fail},
		"close, not resumable":          {ending{clean: true, onClose: CloseReconnect}, finishWithTail},
		"CloseEnd":                      {ending{clean: true, way: safeWay, onClose: CloseEnd}, finishWithTail},
		"CloseReconnect":                {ending{clean: true, way: someWay, end: doneMark, onClose: CloseReconnect}, reconnect},
		"CloseProbe after [DONE]":       {ending{clean: true, way: safeWay, end: doneMark}, finishWithTail},
		"CloseProbe":                    {ending{clean: true, way: safeWay, tail: sse.CommentTail}, probe},
		"CloseProbe with no cursor":     {ending{clean: true, way: someWay}, finishWithTail},
		"an empty probe":                {ending{clean: true, way: safeWay, emptyProbe: true}, finishWithTail},
		"a close that owes an event":    {ending{clean: true, way: safeWay, lostPartialEvent: true}, reconnect},
		"a close in a replay":           {ending{clean: true, way: someWay, inReplay: true, onClose: CloseEnd}, reconnect},
		"a tail":                        {ending{clean: true, way: someWay, tail: sse.WholeTail}, reconnect},
		"a tail, not resumable":         {ending{clean: true, tail: sse.HalfTail}, finishWithTail},
		"the same tail twice":           {ending{clean: true, way: someWay, tail: sse.PlausibleTail, sameTail: true}, finishWithTail},
		"the same, before the terminal": {ending{clean: true, way: someWay, needsEndMark: true, tail: sse.WholeTail, sameTail: true}, reconnect},
		"terminal tail, not resumable":  {ending{clean: true, needsEndMark: true, tail: sse.WholeTail, lastTail: true}, finishWithTail},
		"terminal tail":                 {ending{clean: true, needsEndMark: true, way: safeWay, tail: sse.WholeTail, lastTail: true}, confirm},
	} {
		assert.Equal(t, tc.want, tc.ending.decide(), name)
	}
}

// resumed returns a recovery whose connection was opened for a step, and where the stream stands.
func resumed(why step) (*recovery, *snapshot) {
	now := &snapshot{rules: &Rules{}, cursor: "1", counts: counts{events: 1}}
	r := &recovery{policy: &Policy{}, pending: pending{step: why, savedTail: []byte("tail")}}
	r.connected(now)
	return r, now
}

func TestAnAnswerMeansWhatItsQuestionDid(t *testing.T) {
	for kind, want := range map[answerKind][3]step{
		gotStream:    {adopt, adopt, adopt},
		gotTransient: {retry, retry, finishWithSavedTail},
		gotNoContent: {finish, finish, finishWithSavedTail},
		gotDeclined:  {fail, finish, finishWithSavedTail},
		gotDenied:    {fail, fail, finishWithSavedTail},
		gotFatal:     {fail, fail, finishWithSavedTail},
	} {
		for i, why := range []step{reconnect, probe, confirm} {
			r, now := resumed(why)
			assert.Equal(t, want[i], r.onAnswer(answer{kind: kind, problem: &problem{cause: io.ErrClosedPipe}}, now).step, "%v to %v", kind, why)
		}
	}
}

func TestAConflictEndsAProbeOnlyBeforeAnythingNew(t *testing.T) {
	r, now := resumed(probe)
	assert.Equal(t, finish, r.onBadBlock(errConflict, now).step)
	now.events++
	assert.Equal(t, ErrRestarted, r.onBadBlock(errConflict, now).problem.sentinel)
}

func TestWhatCountsAsProgress(t *testing.T) {
	r, now := resumed(reconnect)
	assert.False(t, r.madeProgress(&disconnect{}, now))
	assert.True(t, r.madeProgress(&disconnect{uptime: longUptime}, now))
	assert.False(t, r.madeProgress(&disconnect{uptime: longUptime, err: errNoEvents}, now))
	now.events++
	assert.False(t, r.madeProgress(&disconnect{}, now))
	now.cursor = "2"
	assert.True(t, r.madeProgress(&disconnect{}, now))
}
