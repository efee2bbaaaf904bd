// Package check finds out whether and how an endpoint resumes. It is the logic
// of stitch check, and its reports name that command's flags.
//
// A check has two parts. It records one connection with no help from Stitch.
// Then it plays most of the recording to a real transport, breaks it off, and
// compares what the transport gets from the server with the rest.
package check

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/feedrules"
	"github.com/stitch/stitch/transport"
)

// Options say how to check.
type Options struct {
	// Client sends every request. Its Transport must be set, and must not resume.
	Client *http.Client
	// Policy has the protocols and rules to try.
	Policy transport.Policy
	// Given is how the user spelled those of them that are functions.
	Given Given
	// Watch is the least time to watch for heartbeats and an end.
	Watch time.Duration
	// Timeout bounds the whole check.
	Timeout time.Duration
	// Secrets has values that stay out of the report.
	Secrets http.Header
	// Explain puts a failed resume into words.
	Explain func(error) string
}

// Given lets the report write out rules that a Policy holds only as functions.
type Given struct {
	Protocol    string // the name of its function in package protocol, or empty
	CursorParam string
	CursorJSON  string // a path, such as meta.seq
}

// Run checks the endpoint that req asks for.
func Run(req *http.Request, o Options) Report {
	ctx, cancel := context.WithTimeout(req.Context(), o.Timeout)
	defer cancel()

	req = req.Clone(ctx)
	hinted := o.Policy.RulesFor(req)
	feedrules.SetAccept(req, hinted)
	o.Policy.Protocols = slices.Concat(o.Policy.Protocols, feedrules.ForLines(req, hinted, o.Policy.Rules))

	var report Report
	seen, err := recordStream(req, o)
	if err != nil {
		report = Report{Verdict: Unknown, Reason: err.Error()}
	} else {
		report = describe(seen)
		report.Verdict, report.Reason = tryResume(seen, o)
		report.Policy, report.Advice = advise(report, seen, o.Given)
	}
	report.Reason = failure.Scrub(report.Reason, o.Secrets)
	return report
}
