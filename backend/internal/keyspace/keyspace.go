// Package keyspace holds a store's databases. It belongs to one goroutine, and
// has no I/O and no clock of its own: the owner sets [Keyspace.NowMillis].
//
// # The mutation path
//
// Every change to a key, whether by a command, by expiry or by eviction, ends in
// one function, DB.changed. It settles the memory account and tells the
// [Observer], on which WATCH, tracking, notifications and blocked clients hang.
// A command only names the [Event]:
//
//	draft, err := keyspace.Open[set.Set](db, key) // checks the type
//	draft.Value.Add(member, limits)
//	draft.Commit(keyspace.Set.Event("sadd"))      // creates or deletes the key
//
// [Read] and [Lookup] give values that must not be changed. Whole values are
// replaced by [DB.Put], [DB.PutString] and [DB.Delete]. A value or a draft is good for
// one command, since that of a small [Collection] is only lent.
package keyspace

import "unsafe"

// Observer hears of every change, after it has been made. It must not change
// the keyspace, nor keep key.
type Observer interface {
	// KeyEvent reports what happened to one key.
	KeyEvent(db *DB, key []byte, event Event)
	// Replaced reports that a flush or a swap took all of db's keys, which are
	// now in former.
	Replaced(db, former *DB)
}

// Stats counts what has happened since it was last zeroed.
type Stats struct {
	Hits, Misses     int64
	Expired, Evicted int64
	ExpiredFields    int64
}

// Keyspace is a fixed number of databases under one memory account.
type Keyspace struct {
	// NowMillis is the Unix time. It stands still during a command, a transaction
	// or a script, so that no key expires in the middle of one.
	NowMillis int64
	// Expiry may be changed between commands.
	Expiry ExpiryRule
	// Eviction may be changed between commands.
	Eviction Eviction
	// NoTouch keeps lookups from counting as use of a key.
	NoTouch bool
	Stats   Stats

	databases   []DB
	observer    Observer
	memoryBytes int
	slackBytes  int
	changes     int64
	candidates  []candidate
	freeList    freeList
	views       views
}

// New returns a keyspace of empty databases.
func New(databases int, observer Observer, blank Blank) *Keyspace {
	k := &Keyspace{databases: make([]DB, databases), observer: observer, views: views{blank: blank}}
	for index := range k.databases {
		k.databases[index] = DB{space: k, index: index}
	}
	return k
}

// DB returns the database with the given index, which must exist.
func (k *Keyspace) DB(index int) *DB { return &k.databases[index] }

// Databases returns the number of databases.
func (k *Keyspace) Databases() int { return len(k.databases) }

// MemoryBytes returns the size of all keys, values and tables.
func (k *Keyspace) MemoryBytes() int { return k.FixedBytes() + k.memoryBytes }

// FixedBytes returns the size of the keyspace when it is empty.
func (k *Keyspace) FixedBytes() int { return len(k.databases) * int(unsafe.Sizeof(DB{})) }

// Changes counts the changes made so far, as Redis does for its save rules: one for
// each key or element that a command has written, and none for expiry or eviction.
func (k *Keyspace) Changes() int64 { return k.changes }

// CountChanges adds to [Keyspace.Changes].
func (k *Keyspace) CountChanges(count int) { k.changes += int64(count) }

// Swap exchanges the contents of two databases.
func (k *Keyspace) Swap(a, b *DB) {
	if k.changes++; a == b {
		return
	}
	a.contents, b.contents = b.contents, a.contents
	a.relocate()
	b.relocate()
	k.observer.Replaced(a, b)
	k.observer.Replaced(b, a)
}

// Flush empties the database in constant time; the collector does the rest.
func (db *DB) Flush() {
	former := *db
	former.relocate()
	db.contents = contents{}
	db.space.memoryBytes -= former.accountedBytes
	db.space.slackBytes -= former.slackBytes()
	db.space.changes += int64(former.Len())
	db.space.candidates = nil
	db.space.observer.Replaced(db, &former)
}

// Len returns the number of keys in all databases.
func (k *Keyspace) Len() (count int64) {
	for index := range k.databases {
		count += int64(k.DB(index).Len())
	}
	return count
}

// Flush empties every database.
func (k *Keyspace) Flush() {
	for index := range k.databases {
		k.DB(index).Flush()
	}
}
