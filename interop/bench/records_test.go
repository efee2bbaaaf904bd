//go:build linux

package bench

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/smithy-go/eventstream"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

func awsFrame(kind, payload string) string {
	m := eventstream.Message{Payload: []byte(payload)}
	m.Headers.Set(":event-type", eventstream.StringValue(kind))
	m.Headers.Set(":content-type", eventstream.StringValue("application/json"))
	m.Headers.Set(":message-type", eventstream.StringValue("event"))
	var out strings.Builder
	eventstream.NewEncoder().Encode(&out, m)
	return out.String()
}

func awsChunk(event string) string {
	return awsFrame("chunk", `{"bytes":"`+base64.StdEncoding.EncodeToString([]byte(event))+`"}`)
}

func processCPU() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
}

// BenchmarkRecords is BenchmarkThroughput for lines and frames. Its cpu-ratio compares
// the CPU time of client and server together, which holds on a busy machine too.
func BenchmarkRecords(b *testing.B) {
	const lines, frames = "application/x-ndjson", "application/vnd.amazon.eventstream"
	for _, api := range []struct {
		name, path, mediaType string
		record                func(text string) string
		last                  string
	}{
		{"ollama", "/api/chat", lines, func(text string) string {
			return `{"model":"llama3","message":{"role":"assistant","content":"` + text + `"},"done":false}` + "\n"
		}, `{"done":true}`},
		{"converse", "/model/m/converse-stream", frames, func(text string) string {
			return awsFrame("contentBlockDelta", `{"delta":{"text":"`+text+`"}}`)
		}, awsFrame("messageStop", "{}")},
		{"invoke", "/model/m/invoke-with-response-stream", frames, func(text string) string {
			return awsChunk(`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"` + text + `"}}`)
		}, awsChunk(`{"type":"message_stop"}`)},
		{"foreign", "/api/chat", lines, func(text string) string { return `{"row":"` + text + `"}` + "\n" }, ""},
	} {
		for _, w := range workloads {
			if w.lineEnd != "" || w.noIDs {
				continue
			}
			b.Run(api.name+"/"+w.name, func(b *testing.B) {
				// A frame's own headers can make it larger than the workload's size.
				record := api.record(strings.Repeat("lorem ipsum ", w.size/12)[:max(w.size-len(api.record("")), 4)])
				answer, piece := []byte(strings.Repeat(record, w.events)+api.last), 64<<10
				if w.flush {
					piece = len(record)
				}
				server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
					out.Header().Set("Content-Type", api.mediaType)
					for p := range slices.Chunk(answer, piece) {
						if out.Write(p); w.flush {
							out.(http.Flusher).Flush()
						}
					}
				}))
				defer server.Close()
				buf := make([]byte, 32<<10)
				timed := func(client *http.Client) (seconds, cpu, allocations float64) {
					cpu = processCPU()
					seconds, allocations = measure(func() {
						resp, err := client.Post(server.URL+api.path, "", nil)
						require.NoError(b, err)
						defer resp.Body.Close()
						n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, resp.Body, buf)
						require.NoError(b, err)
						require.EqualValues(b, len(answer), n)
					})
					return seconds, processCPU() - cpu, allocations
				}
				watching := transport.Wrap(server.Client(), transport.Policy{Protocols: protocol.All()})
				var ratios, cpuRatios, allocations []float64
				for b.Loop() {
					base, baseCPU, baseAllocations := timed(server.Client())
					own, ownCPU, ownAllocations := timed(watching)
					ratios, cpuRatios = append(ratios, base/own), append(cpuRatios, baseCPU/ownCPU)
					allocations = append(allocations, (ownAllocations-baseAllocations)/float64(w.events))
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(median(ratios), "ratio")
				b.ReportMetric(median(cpuRatios), "cpu-ratio")
				b.ReportMetric(median(allocations), "allocs/record")
			})
		}
	}
}
