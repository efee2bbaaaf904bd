package feed_test

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/internal/testsupport/backlog"
	"github.com/stitch/stitch/transport"
)

// slowDisk adds to each save the time of a slow sync.
type slowDisk struct {
	feed.Checkpoint
	sync time.Duration
}

func (s slowDisk) Save(ctx context.Context, cursor string) error {
	time.Sleep(s.sync)
	return s.Checkpoint.Save(ctx, cursor)
}

// BenchmarkFollow reads a backlog with Events and then with Follow and a file, in turns. The target is 1.5 x-Events.
func BenchmarkFollow(b *testing.B) {
	const events = 500_000
	url := backlog.Serve(b, events)
	for _, sync := range []time.Duration{0, 5 * time.Millisecond} {
		b.Run("sync+"+sync.String(), func(b *testing.B) {
			var plain, followed time.Duration
			for b.Loop() {
				count, began := 0, time.Now()
				resp, err := transport.Wrap(nil, *eager()).Do(get(b.Context(), url))
				require.NoError(b, err)
				for range transport.Events(resp) {
					count++
				}
				plain += time.Since(began)

				options := feed.Options{Policy: eager(), Checkpoint: slowDisk{feed.File(filepath.Join(b.TempDir(), "cursor")), sync}}
				began = time.Now()
				require.NoError(b, feed.Follow(get(b.Context(), url), options, func(transport.Message) error {
					count++
					return nil
				}))
				followed += time.Since(began)
				require.Equal(b, 2*events, count)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(followed)/float64(b.N*events), "ns/event")
			b.ReportMetric(float64(followed)/float64(plain), "x-Events")
		})
	}
}
