package store

import (
	"cmp"
	"container/list"
)

// A ledger counts the bytes of a Memory by owner, and decides who pays when they run out.
type ledger struct {
	limit, used int64
	accounts    map[string]*account
	delivered   list.List // those of all accounts
}

// An account is what one owner holds. Its lists are of *memoryStream, oldest first.
type account struct {
	held              int64
	running, finished list.List
	delivered         list.List // finished, and read to their end
}

func (l *ledger) fits(size int64) bool { return l.used+size <= l.limit }

func (l *ledger) running(owner string) int {
	if a := l.accounts[owner]; a != nil {
		return a.running.Len()
	}
	return 0
}

// reserve is the room that is kept from new streams, for running ones to finish in.
func (l *ledger) reserve() int64 { return l.limit / 4 }

// admits reports whether an owner may begin a stream. What the largest owner holds can be taken from
// it, and so is not counted against the others.
func (l *ledger) admits(owner string) bool {
	excess := l.used + streamOverhead - (l.limit - l.reserve())
	if excess <= 0 {
		return true
	}
	largest := l.largest()
	if own := l.accounts[owner]; largest == nil || (own != nil && own.held >= largest.held) {
		return false
	}
	return excess <= largest.held
}

// payer returns the account that would hold most, were size bytes given to asker.
func (l *ledger) payer(asker *account, size int64) *account {
	if largest := l.largest(); largest.held > asker.held+size {
		return largest
	}
	return asker
}

// largest looks at every account, so it is asked only when the store is nearly full.
func (l *ledger) largest() (largest *account) {
	for _, a := range l.accounts {
		if largest == nil || a.held > largest.held {
			largest = a
		}
	}
	return largest
}

// nextDelivered returns the oldest delivered stream that may go to make room for an owner. Its client
// may still drop and come back for the end, so an owner who holds half the store takes no other's.
func (l *ledger) nextDelivered(owner string) *memoryStream {
	if a := l.accounts[owner]; a != nil && a.held > l.limit/2 {
		return oldest(&a.delivered)
	}
	return oldest(&l.delivered)
}

func oldest(streams *list.List) *memoryStream {
	if first := streams.Front(); first != nil {
		return first.Value.(*memoryStream)
	}
	return nil
}

// nextVictim returns the stream whose loss costs the owner least: the one that
// finished first, or else the largest that runs, which saves the most others.
func (a *account) nextVictim() (victim *memoryStream) {
	if victim = cmp.Or(oldest(&a.delivered), oldest(&a.finished)); victim != nil {
		return victim
	}
	for e := a.running.Front(); e != nil; e = e.Next() {
		s := e.Value.(*memoryStream)
		if s.header != nil && (victim == nil || s.size > victim.size) {
			victim = s
		}
	}
	return victim
}

// open enters a new stream, with no bytes yet.
func (l *ledger) open(s *memoryStream) {
	s.account = l.account(s.run.Owner)
	s.entry = s.account.running.PushBack(s)
}

func (l *ledger) charge(s *memoryStream, size int64) {
	s.size += size
	s.account.held += size
	l.used += size
}

func (l *ledger) finish(s *memoryStream) {
	s.account.running.Remove(s.entry)
	s.entry = s.account.finished.PushBack(s)
}

func (l *ledger) deliver(s *memoryStream) {
	if s.deliveredEntry == nil {
		s.account.finished.Remove(s.entry)
		s.entry = s.account.delivered.PushBack(s)
		s.deliveredEntry = l.delivered.PushBack(s)
	}
}

func (l *ledger) remove(s *memoryStream) {
	if s.deliveredEntry != nil {
		l.delivered.Remove(s.deliveredEntry)
	}
	// A list ignores an element of another.
	s.account.running.Remove(s.entry)
	s.account.finished.Remove(s.entry)
	s.account.delivered.Remove(s.entry)
	l.adjust(s.run.Owner, -s.size)
}

// adjust changes what an owner holds, and closes an account that is empty.
func (l *ledger) adjust(owner string, size int64) {
	a := l.account(owner)
	a.held += size
	l.used += size
	if a.held == 0 && a.running.Len() == 0 {
		delete(l.accounts, owner)
	}
}

func (l *ledger) account(owner string) *account {
	if l.accounts[owner] == nil {
		l.accounts[owner] = new(account)
	}
	return l.accounts[owner]
}
