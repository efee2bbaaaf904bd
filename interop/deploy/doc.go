// Package deploy tests the stitch command as people deploy it: real processes
// on loopback, with nginx, haproxy and each kind of Redis.
package deploy
