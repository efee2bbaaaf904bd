// Package redisstore keeps a relay's streams in Redis or Valkey, so that any
// instance behind a load balancer can resume or stop them.
//
//	streams := redisstore.New(redis.NewClient(&redis.Options{Addr: addr}), redisstore.Options{})
//	defer streams.Close()
//	handler = relay.New(handler, relay.Options{Store: streams})
//
// [New] is for one server, or one that Sentinel manages. [NewCluster] is for Redis
// Cluster. Call [Store.Check] at start, to learn of a Redis that will not do before
// a client does.
//
// Handlers and readers go on through a restart or a failover of up to 10 s. If Redis loses
// data, the streams that lost some are partial or unknown: never shorter yet complete.
//
// docs/redis.md says what Redis needs.
package redisstore
