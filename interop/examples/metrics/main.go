// Metrics reports a feed's attempts and reconnects to OpenTelemetry, through a policy's hooks.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func instrument(policy *transport.Policy, meter metric.Meter) error {
	attempts, err1 := meter.Int64Counter("attempts")
	reconnects, err2 := meter.Int64Counter("reconnects")
	policy.OnAttempt = func(ctx context.Context, a transport.Attempt) {
		attempts.Add(ctx, 1, metric.WithAttributes(attribute.String("protocol", a.Protocol), attribute.Int("status", a.Status)))
	}
	policy.OnConnect = func(ctx context.Context, c transport.Connection) {
		if c.Number > 1 && !c.Probe {
			reconnects.Add(ctx, 1)
		}
	}
	return errors.Join(err1, err2)
}

func run() error {
	server := ssetest.NewServer(ssetest.Script{
		Events: append(ssetest.Numbered(3), ssetest.Event{ID: "4", Type: "bye"}),
		Faults: []ssetest.Fault{
			{Cut: ssetest.Destroy, At: 30},
			{Status: http.StatusServiceUnavailable}, {Status: http.StatusServiceUnavailable}, {Status: http.StatusTooManyRequests},
		},
	})
	defer server.Close()

	reader := sdk.NewManualReader()
	policy := transport.Policy{MaxWait: time.Millisecond, Delay: time.Millisecond}
	if err := instrument(&policy, sdk.NewMeterProvider(sdk.WithReader(reader)).Meter("stitch")); err != nil {
		return err
	}
	resp, err := transport.Wrap(nil, policy).Get(server.URL + "/.well-known/mercure")
	if err != nil {
		return err
	}
	for m, err := range transport.Events(resp) {
		if err != nil {
			return err
		}
		if m.Type == "bye" {
			break
		}
	}
	return show(reader)
}

// show stands in for an exporter.
func show(reader sdk.Reader) error {
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		return err
	}
	var lines []string
	for _, m := range collected.ScopeMetrics[0].Metrics {
		sum, _ := m.Data.(metricdata.Sum[int64])
		for _, point := range sum.DataPoints {
			lines = append(lines, fmt.Sprintf("%s{%s} %d", m.Name, point.Attributes.Encoded(attribute.DefaultEncoder()), point.Value))
		}
	}
	slices.Sort(lines)
	fmt.Println(strings.Join(lines, "\n"))
	return nil
}
