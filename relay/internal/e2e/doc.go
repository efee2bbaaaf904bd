// Package e2e tests the relay from outside, on every store. The tests are not in package
// relay, since go mod tidy would bring the databases' clients into each user's go.sum.
package e2e
