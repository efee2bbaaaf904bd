package redisstore_test

import (
	"context"
	"log"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/redisstore"
)

var handler http.Handler

func ExampleNew() {
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"})
	streams := redisstore.New(client, redisstore.Options{})
	defer streams.Close()
	http.Handle("/generate", relay.New(handler, relay.Options{Store: streams}))
}

func ExampleNew_sentinel() {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{"127.0.0.1:26379"}})
	streams := redisstore.New(client, redisstore.Options{})
	defer streams.Close()
	http.Handle("/generate", relay.New(handler, relay.Options{Store: streams}))
}

func ExampleNewCluster() {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"127.0.0.1:7000", "127.0.0.1:7001"}})
	streams := redisstore.NewCluster(client, redisstore.Options{})
	defer streams.Close()
	http.Handle("/generate", relay.New(handler, relay.Options{Store: streams}))
}

func ExampleStore_Check() {
	streams := redisstore.New(redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379"}), redisstore.Options{})
	defer streams.Close()

	warnings, err := streams.Check(context.Background())
	if err != nil {
		log.Print(err)
		return
	}
	for _, warning := range warnings {
		log.Print(warning)
	}
}
