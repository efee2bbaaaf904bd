package redisstore

import (
	"bytes"
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store/driver"
)

func (d *redisDriver) Node(ctx context.Context, id string) (string, error) {
	master, err := d.server.master(ctx, d.layout.stream(id))
	if err != nil {
		d.server.doubtMasters()
		return "", err
	}
	addr := master.Options().Addr
	d.nodes.Store(addr, master)
	return addr, nil
}

func (d *redisDriver) Listen(ctx context.Context, node string) (driver.Listener, error) {
	master, _ := d.nodes.Load(node)
	return &listener{d.server, d.layout, master.(*redis.Client).Subscribe(ctx)}, nil
}

// A listener is one Pub/Sub connection. The engine replaces it at its first error, which
// go-redis could mend only in part: it forgets a SUBSCRIBE that it failed to write.
type listener struct {
	server server
	layout layout
	pubsub *redis.PubSub
}

func (l *listener) Subscribe(ctx context.Context, join, leave []driver.Topic) (inEffect bool, err error) {
	if l.server.cluster != nil {
		return false, cmp.Or(l.send(ctx, l.pubsub.SSubscribe, join), l.send(ctx, l.pubsub.SUnsubscribe, leave))
	}
	return false, cmp.Or(l.send(ctx, l.pubsub.Subscribe, join), l.send(ctx, l.pubsub.Unsubscribe, leave))
}

// send makes a command for each topic in a Cluster, where the channels of one command must share a slot.
func (l *listener) send(ctx context.Context, command func(context.Context, ...string) error, topics []driver.Topic) error {
	var channels []string
	for i, topic := range topics {
		channels = append(channels, l.layout.channel(topic))
		if l.server.cluster == nil && i < len(topics)-1 {
			continue
		}
		if err := command(ctx, channels...); err != nil {
			return err
		}
		channels = nil
	}
	return nil
}

func (l *listener) Ping(ctx context.Context) error { return l.pubsub.Ping(ctx) }

func (l *listener) Receive(ctx context.Context) ([]driver.Notice, error) {
	received, err := l.pubsub.Receive(ctx)
	switch m := received.(type) {
	case *redis.Message:
		return []driver.Notice{{Kind: driver.Changed, Topic: l.layout.topic(m.Channel), Entries: parseMessage(m.Payload)}}, nil
	case *redis.Pong:
		return []driver.Notice{{Kind: driver.Pong}}, nil
	case *redis.Subscription:
		switch m.Kind {
		case "subscribe", "ssubscribe":
			return []driver.Notice{{Kind: driver.Subscribed, Topic: l.layout.topic(m.Channel)}}, nil
		case "sunsubscribe": // Redis also sends this by itself, for a slot that has moved
			return []driver.Notice{{Kind: driver.Dropped, Topic: l.layout.topic(m.Channel)}}, nil
		}
	}
	return nil, err
}

// parseMessage returns the events of a message, which starts with how many came before
// them. A message with none says only that the stream has changed.
func parseMessage(message string) (entries []driver.Entry) {
	fields := bytes.Split([]byte(message), []byte{separator})
	after := number(string(fields[0]))
	for i, event := range fields[1:] {
		entries = append(entries, driver.Entry{End: after + int64(i) + 1, Data: event})
	}
	return entries
}

func (l *listener) Interrupt() { _ = l.pubsub.Close() } // the connection is done with either way

func (l *listener) Close() { l.server.doubtMasters() }
