// Package exchange reads the exchanges of the relay's wire, for tests.
// testdata/exchanges/README.md says what each field means.
package exchange

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// An Exchange is what a server answers to one call, and what a client must make of it.
type Exchange struct {
	Name   string
	Client struct {
		Relayed            bool
		OwnStream          string
		Stops              *bool
		LeaveAfter         int
		LeaveBeforeHeaders bool
	}
	Steps  []Step
	Result struct {
		End, Stop       string
		Status, Refusal int
		Events, Text    []string
		Body            *string
	}
	Handler *Handler
}

// A Step is one request and its answer.
type Step struct {
	Request struct {
		Method, Stream, Run string
		After               *int64
	}
	Answer struct {
		Status    int
		Header    map[string]string
		Body, End string
		Gzip      bool
	}
	Wait, Repeat []float64
	Delay        float64
	Times        int
	Cut, Gateway bool
}

// A Handler says how a real relay comes to give an exchange's answers.
type Handler struct {
	Writes, Type, Then          string
	Status, Length              int
	Bare                        bool
	HeadersAfter, StoppedBefore *int
}

// All returns every exchange, named after its file too.
func All(t testing.TB) (all []Exchange) {
	files, err := filepath.Glob(filepath.Join(program.Root(), "testdata", "exchanges", "*.json"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		text, err := os.ReadFile(file) //nolint:gosec // the project's own
		require.NoError(t, err)
		decoder := json.NewDecoder(strings.NewReader(string(text)))
		decoder.DisallowUnknownFields()
		var exchanges []Exchange
		require.NoError(t, decoder.Decode(&exchanges), file)
		for _, x := range exchanges {
			x.Name = strings.TrimSuffix(filepath.Base(file), ".json") + ": " + x.Name
			all = append(all, x)
		}
	}
	return all
}

// Fill puts a stream's id, and another, in place of $S and $T.
func Fill(text, stream string) string {
	return strings.NewReplacer("$S", stream, "$T", strings.Repeat("7", 32)).Replace(text)
}
