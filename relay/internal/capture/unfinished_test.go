package capture

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOneUnfinishedEventAtATimeIsExempt(t *testing.T) {
	budget := &Budget{limit: 100}
	first, second, third := &Unfinished{Budget: budget}, &Unfinished{Budget: budget}, &Unfinished{Budget: budget}
	require.NoError(t, first.Set(smallEvent+50))
	require.NoError(t, first.Add(1<<30))
	require.NoError(t, second.Set(smallEvent+100), "the exempt one leaves the whole budget to others")
	require.NoError(t, first.Add(1))
	assert.ErrorIs(t, third.Set(smallEvent+1), ErrNoRoom)

	require.NoError(t, first.Set(0))
	assert.NoError(t, second.Add(1<<30), "the exemption passes on")
	require.NoError(t, second.Set(0))
	require.NoError(t, third.Set(0))
	assert.Zero(t, budget.used.Load())
	assert.Nil(t, budget.exempt.Load())
}
