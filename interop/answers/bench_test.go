package answers

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/release"
)

// BenchmarkLargeAnswer passes 100 MB through `stitch relay` on each database, to a client that is
// cut off after 1 MB and so reads the rest from the store. It reports the relay's peak memory.
func BenchmarkLargeAnswer(b *testing.B) {
	const size = 100 << 20
	answer := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	want := checksum(b, answer())
	upstream := serve(b, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "audio/mpeg")
		io.Copy(w, answer())
	}))
	stitch := release.Current(b)
	for _, store := range []struct {
		flag  string
		start func(testing.TB) string
	}{
		{"redis", func(t testing.TB) string { return "redis://" + dbtest.StartRedis(t).Addr }},
		{"postgres", func(t testing.TB) string { return dbtest.StartPostgres(t).URL() }},
	} {
		b.Run(store.flag, func(b *testing.B) {
			addr := program.FreeAddr(b)
			relay := program.Serve(b, addr, stitch.Relay(addr, upstream, "--answers", "/", "--max-stream-size", "128M", "--"+store.flag, store.start(b)))
			cutter, client := cutterBefore(b, "http://"+addr), stitched(b, true)
			b.SetBytes(size)
			for b.Loop() {
				resp, err := client.Post(cutter+cutAt("end", 1<<20)+"/speech", "text/plain", strings.NewReader("hi"))
				require.NoError(b, err)
				require.Equal(b, want, checksum(b, resp.Body))
				resp.Body.Close()
			}
			status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", relay.PID()))
			if err != nil {
				b.Skip("it needs Linux's /proc")
			}
			peak, _ := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
			b.ReportMetric(peak/1024, "peak-MB")
		})
	}
}

func checksum(t testing.TB, r io.Reader) []byte {
	sum := sha256.New()
	_, err := io.Copy(sum, r)
	require.NoError(t, err)
	return sum.Sum(nil)
}
