// Package driver is the contract between the store engine and one database.
//
// A driver has the layout of the data, a few atomic operations on it, and a way to
// hear of changes. It has no timer, no retry loop and no goroutine for each stream:
// batches, retries, polling and back-pressure are the engine's.
//
// # Batches
//
// Most methods take a batch of items and an [Answer]. Each item takes effect
// atomically and by itself: the items have no order, and one's failure is not
// another's. The driver answers an item as soon as it has its result, once any write
// is committed. An error in an answer is final, and reaches the engine's caller.
//
// An item that has no answer when the method returns is sent again after a pause, in
// a batch with other such items. Leave one so if its row is locked or its slot is
// moving, and do not hold the batch up for it. The method's own error says why the
// database did not answer, and is counted as a failure; it is nil for a busy item.
//
// The engine promises:
//
//   - A batch has at most [MaxBatch] items. Several batches of one method may be on
//     their way at once.
//   - The context has a deadline, which allows for the batch's size. A method may stay
//     past it while the database still works on the batch, and its answers still count.
//   - An item is sent again unchanged. The earlier attempt may have taken effect, or
//     may yet, so every operation must give the same result when it is repeated.
//   - A run has one [Addition] at a time: it sends the next once that one is answered.
//   - It changes nothing that it has passed, and keeps what it is given.
//
// # Lost writes
//
// A database may lose its last acknowledged writes, as a promoted standby does. A
// stream may then be partial or gone. It must never have a gap, or be complete with
// fewer entries than its producer wrote. A standby that has not been promoted is
// behind, so what it says is no answer.
package driver

import (
	"context"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// MaxBatch is the most items in a batch.
const MaxBatch = 512

const (
	// LostAfter is how long a run whose lease has ended is given to finish by itself.
	LostAfter = 10 * time.Second
	// LostFor is how long a lost run waits for an instance to claim it.
	LostFor = time.Hour
	// UndoneFor is how long a Begin may be on its way and still be undone.
	UndoneFor = 10 * time.Minute
)

// An Answer gives the result of item i. It does not wait. A driver calls it at most
// once for each item, from any goroutine, before the method returns.
type Answer[T any] func(i int, result T, err error)

// None is the result of an operation that only succeeds or fails.
type None struct{}

// A Driver keeps streams in one database. It is safe for concurrent use.
//
// A run holds a lease from Begin, for Run.Lease by the database's clock. Its stream
// is running while the lease lasts. The lease ends for good when it lapses, at
// Finish, or at a Stop without Grace. A write by a run that holds no lease, or whose
// id now has another Token, changes nothing and is answered with store.ErrEnded.
type Driver interface {
	// Begin registers runs. It follows the rules of [store.Backend.Begin], and answers
	// with its takenBy and errors. If the id already has the run's Token, this is a
	// repeat, which succeeds. Two runs of a batch may share an id, key, name or owner.
	Begin(ctx context.Context, runs []*Run, answer Answer[string]) error
	// Open stores headers, and tells the streams' followers.
	Open(ctx context.Context, openings []Opening, answer Answer[None]) error
	// Append stores entries, and tells the streams' followers. An addition that is
	// stored already succeeds. One that would leave a gap is answered with
	// store.ErrEnded, and one for which there is no room with store.ErrFull.
	Append(ctx context.Context, additions []Addition, answer Answer[Added]) error
	// Renew extends each run's lease, and its hold on its key and name.
	Renew(ctx context.Context, renewals []Renewal, answer Answer[Renewed]) error
	// Finish ends leases, and tells the streams' followers. A stream and its key are
	// then kept for Run.Keep, and the run no longer counts against its owner. The
	// answer is store.ErrGone if no stream is left. Finish works in a full database.
	// It also works once the lease has lapsed, and the run is then lost no more.
	Finish(ctx context.Context, endings []Ending, answer Answer[Finished]) error
	// Release frees names, as [store.Producer.Release] says. It follows Finish.
	Release(ctx context.Context, releases []Release, answer Answer[None]) error

	// Stop marks streams as stopped, ends their leases unless they have Grace, and
	// tells their producers and followers. It answers whether that very run was running:
	// otherwise it changes nothing. Stop works in a full database.
	Stop(ctx context.Context, runs []RunID, answer Answer[bool]) error
	// Read returns streams, each as it was at one moment. The answer is store.ErrGone
	// for one that is unknown or has expired, or whose lease ended before it was
	// opened, unless it was stopped. Two queries of a batch may be for one stream.
	Read(ctx context.Context, queries []Query, answer Answer[Stream]) error
	// Find returns the ids that keys and names point to, or none.
	Find(ctx context.Context, lookups []Lookup, answer Answer[[]string]) error

	// Lost returns up to MaxBatch runs, opened or not, whose lease ended more than LostAfter
	// ago with no Finish, and which nobody has claimed. It changes nothing. A run stays
	// among them for LostFor at least, even if its stream has expired by then.
	Lost(ctx context.Context) ([]RunID, error)
	// Claim takes runs out of those that are lost, and leaves their streams as they are.
	// It answers true to one caller alone, and so false to a repeat. It works in a full database.
	Claim(ctx context.Context, runs []RunID, answer Answer[bool]) error

	// Node names the server that tells of a stream's changes. It is the same for all
	// streams, unless the database is sharded. It should not need a trip.
	Node(ctx context.Context, id string) (string, error)
	// Listen connects to a node. The context is for connecting alone. The engine has one
	// Listener for each node, and replaces it after an error or a long silence.
	Listen(ctx context.Context, node string) (Listener, error)

	// Sweep deletes a bounded amount of what has expired. The engine calls it about
	// once a second on every instance, and again at once while there is more. What
	// has expired must count as gone whether it has been swept or not.
	Sweep(ctx context.Context) (more bool, err error)
	// Ping asks once whether the database can be reached. It fails where writes do, but for want of room.
	Ping(ctx context.Context) error
}

// A Format is the stored version of a stream. It says what its entries are, and what
// their positions count. A driver stores it, and the engine refuses one that it does not know.
type Format int

// The formats. A run has the first until it is opened.
const (
	// Events has an SSE event in each entry. The position after the nth is n.
	Events Format = 1
	// Bytes has chunks of any answer, and its positions count bytes.
	Bytes Format = 2
)

// An Entry is a piece of a stream.
type Entry struct {
	// End is the stream's position after this entry. The engine assigns it. It is 0
	// before the first entry, and grows with each.
	End  int64
	Data []byte // any bytes
}

// A Run is a producer's claim to a stream.
type Run struct {
	store.Run
	// Token is random text. It tells this run from any other with the same id.
	Token string
	Lease time.Duration
}

// A RunID tells a run from all others, also from those that have had its id.
type RunID struct {
	ID string
	// Token is empty for a run that was stored with none. Its Owner must then do.
	Token string
	Owner string
}

// An Opening makes a run a stream.
type Opening struct {
	*Run
	Format Format
	Header []byte // JSON
}

// An Addition is the next entries of a stream: one at least, and no more than fit in a [store.Page].
type Addition struct {
	*Run
	Format  Format // as it was opened
	After   int64  // the stream's position before them
	Entries []Entry
	// Followed repeats the answer to the run's last addition.
	Followed bool
	// Closing marks the few last entries of a run that was stopped. A database that
	// is full should take them all the same, so that the stream can end properly.
	Closing bool
	// Size is the stream's bytes with these entries.
	Size int64
}

// Added is the result of an Addition.
type Added struct {
	// Followed says that another instance follows the stream, by a Listener or by
	// Query.Follow. The engine then sends each entry at once, and not ten times a second.
	Followed bool
}

// A Renewal extends a run's lease by Run.Lease from now.
type Renewal struct {
	*Run
	// Position is how far the database has acknowledged. A stream that is shorter has lost writes.
	Position int64
	// NameOnly is for a run between Finish and Release. It renews the hold on the name, and its result is ignored.
	NameOnly bool
}

// Renewed is the result of a Renewal. A lease that has ended is no error here.
type Renewed struct {
	Held    bool // the run has its lease, and has lost no writes
	Stopped bool
	// Unread is the time since Begin, or since the last Query with Reader.
	Unread time.Duration
}

// An Ending is the last word of a run. It may overtake an Opening or an Addition that has been given up.
type Ending struct {
	*Run
	// Opened is false for a run that never became a stream. Its key is free again, and
	// unless it was stopped, it is forgotten and its id is free too. It is also true for a
	// run whose work was done but whose header could not be stored: its id and key stay taken.
	Opened bool
	// Last, if it is set, is stored first as Append would, and saves that trip. It has at most
	// 16 KiB, and Position includes it. If it is refused, the stream ends partial.
	Last *Addition
	// Complete makes the stream complete, if the run holds its lease and the stream's
	// position is Position. Otherwise the stream is partial.
	Complete bool
	Position int64
	// Trailer is stored if the run holds its lease, and the stream's position is Position.
	Trailer []byte
	// Stopped repeats that the run was stopped, in case the database has lost that.
	Stopped bool
	// Undo says that Begin was given up, and may or may not have taken effect. If it
	// did, the run ends as one that was never opened, and its name is released too.
	// If it arrives later, within UndoneFor, it changes nothing and is answered with store.ErrEnded.
	Undo bool
}

// Finished is the result of an Ending.
type Finished struct {
	store.Progress       // Count is the position
	Resumes        int64 // counted by queries
}

// A Release frees a run's name.
type Release struct {
	*Run
	Opened bool
}

// A Query asks for a stream's progress, and for more as its fields say.
type Query struct {
	ID string
	// Header asks for Stream.Header.
	Header bool
	// After asks for the entries whose End is greater, in order: at most
	// store.PageEvents, with at most MaxBytes in all. If MaxBytes is 0 it asks for none.
	// Fewer will do, but at least one if there is one that fits.
	After    int64
	MaxBytes int

	// Follow says that this instance waits for the stream's changes, by notices or by polling.
	// For FollowFor from now, each must cause a notice, if notices can be heard at all.
	Follow bool
	// Reader notes that a running stream has a reader now. Resumed counts one resume of it.
	// A database that cannot write them still answers.
	Reader, Resumed bool
	// Wake, if it is the token of the running stream, has its producer told as by a Stop,
	// but stops nothing. The producer then stores what it has.
	Wake string
}

// FollowFor is how long Query.Follow lasts. The engine repeats it every 5 s. It also asks
// once more soon after the first, for a change that was being committed at that moment.
const FollowFor = 15 * time.Second

// A Stream is the result of a Query.
type Stream struct {
	store.Progress // Count is the position
	Format         Format
	Token          string // the run's, for as long as its stream is kept; or always empty
	Owner, Request string
	Bare, Opened   bool
	Header         []byte // if it was asked for, and the run was opened
	Entries        []Entry
	// Oversize is the size of the first entry that was asked for, if it alone is over
	// MaxBytes. Entries is then empty, and the engine asks for it in a batch of its own.
	Oversize int
	// Trailer is needed only if entries were asked for, and none follows those returned.
	Trailer []byte
}

// A Lookup asks for the runs of a key or a name.
type Lookup struct {
	Kind   LookupKind
	Digest string
}

// A LookupKind is one of the methods of [store.Backend] that find runs.
type LookupKind uint8

// The kinds of Lookup.
const (
	FindKey LookupKind = iota
	FindName
	RunsNamed
	LastOpened // it may give a run whose stream has just expired
)
