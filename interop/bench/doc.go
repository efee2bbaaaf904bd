// Package bench measures Stitch beside plain net/http and other SSE clients.
// docs/performance.md has the commands and the results.
package bench
