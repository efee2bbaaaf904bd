package driver

import "context"

// A Listener is one connection on which a database tells of changes.
//
// The engine calls Receive from one goroutine, and Subscribe and Ping from another.
// It trusts a Listener only while that has lately received something, and polls
// otherwise. So one that hears nothing, as behind PgBouncer, costs only time.
type Listener interface {
	// Subscribe changes the topics that the engine wants to hear of. A Listener that
	// hears of all topics anyway does nothing, and returns true. Any other sends a
	// Subscribed notice as each topic of join takes effect.
	Subscribe(ctx context.Context, join, leave []Topic) (inEffect bool, err error)
	// Ping causes a Pong notice, which must come the way that other notices do.
	Ping(ctx context.Context) error
	// Receive waits for the next notices, and may return none. It returns when ctx
	// ends, or else when Interrupt is called. The engine ignores topics that it does not want.
	Receive(ctx context.Context) ([]Notice, error)
	// Interrupt is called once the context of Receive has ended, for a Receive that
	// does not watch it. Other calls may still be under way.
	Interrupt()
	// Close is the last call, once all others have returned.
	Close()
}

// A Topic is one kind of news about one stream.
type Topic struct {
	ID string
	// Stops is for the stream's producer, who wants to hear only of a Stop. A follower
	// wants to hear of every change but a lease that lapses.
	Stops bool
}

// A Notice is news from the database.
type Notice struct {
	Kind  NoticeKind
	Topic Topic
	// Entries may come with Changed, if they are all that has changed. Token says whose they are.
	// With none, the engine tells that by the order of a topic's notices: those of a new
	// run with the same id come after the notice of its Open, which has no entries.
	Token   string
	Entries []Entry
}

// A NoticeKind says what a Notice means.
type NoticeKind uint8

// The kinds of Notice.
const (
	// Changed says that the stream has changed, or for a Topic with Stops, that it was stopped.
	Changed NoticeKind = iota
	// Subscribed says that notices of the topic will come from now on.
	Subscribed
	// Dropped says that they will not, since the topic may have moved to another node.
	Dropped
	// Pong answers Ping, and has no topic.
	Pong
)
