package buffer

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyReadyBytesAreHandedOver(t *testing.T) {
	var q Queue
	q.Add([]byte("whole"))
	q.Commit(copy(q.Reserve(100), " half"))
	p := make([]byte, 3)
	assert.Zero(t, q.HandOver(p))

	q.MarkReady(5)
	assert.Equal(t, "who", string(p[:q.HandOver(p)]))
	assert.Equal(t, "le", string(p[:q.HandOver(p)]))
	assert.False(t, q.HasReady())
	assert.Equal(t, " half", string(q.Bytes()))
}

func TestALargeBufferIsLetGo(t *testing.T) {
	var q Queue
	q.Add(make([]byte, 1<<20))
	q.Skip(1<<20 - 10)
	assert.Equal(t, smallest, cap(*q.buf))
	q.Skip(10)
	assert.Nil(t, q.buf)
}

func TestGrowthStopsNearTheLimit(t *testing.T) {
	const limit = 20 << 20
	var q Queue
	for len(q.Bytes()) <= limit {
		q.Commit(len(q.Reserve(limit)))
	}
	assert.LessOrEqual(t, cap(*q.buf), limit+2*leastRead)
}
