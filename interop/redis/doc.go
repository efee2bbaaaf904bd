// Package redis tests the relay's Redis store on Valkey, Sentinel and Cluster,
// through their outages, and beside the released relay.
package redis
