// Package clients tests the Go client against the relay: with real SDKs and balancers, and beside the last release.
package clients
