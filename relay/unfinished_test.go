package relay

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOneUnfinishedEventAtATimeIsExempt(t *testing.T) {
	budget := &eventBudget{limit: 100}
	first, second, third := &unfinishedEvent{budget: budget}, &unfinishedEvent{budget: budget}, &unfinishedEvent{budget: budget}
	require.NoError(t, first.set(smallEvent+50))
	require.NoError(t, first.add(1<<30))
	require.NoError(t, second.set(smallEvent+100), "the exempt one leaves the whole budget to others")
	require.NoError(t, first.add(1))
	assert.ErrorIs(t, third.set(smallEvent+1), errNoRoomForEvent)

	require.NoError(t, first.set(0))
	assert.NoError(t, second.add(1<<30), "the exemption passes on")
	require.NoError(t, second.set(0))
	require.NoError(t, third.set(0))
	assert.Zero(t, budget.used.Load())
	assert.Nil(t, budget.exempt.Load())
}

func TestAnEventThatIsHeldTwiceCountsTwice(t *testing.T) {
	event := &unfinishedEvent{budget: &eventBudget{limit: 100}}
	event.heldTwice.Store(true)
	require.NoError(t, event.set(smallEvent))
	assert.Zero(t, event.budget.used.Load())
	require.NoError(t, event.add(10))
	assert.EqualValues(t, 20, event.budget.used.Load())
}
