package store_test

import (
	"testing"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

func TestMemoryConforms(t *testing.T) {
	m := store.NewMemory(16 << 20)
	storetest.Run(t, m, m)
}
