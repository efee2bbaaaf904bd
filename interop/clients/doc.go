// Package clients tests the Go client against the relay, with real SDKs and balancers.
package clients
