package keyspace

import (
	"iter"

	"keyway/backend/internal/container/hashtable"
	"keyway/backend/internal/container/slab"
)

// DB is one numbered database. No lookup returns a key that is past its deadline.
type DB struct {
	space *Keyspace
	index int
	contents
}

// contents is what FLUSHDB drops and SWAPDB exchanges.
type contents struct {
	table          hashtable.Table[*Entry]
	deadlines      deadlineHeap
	partDeadlines  partDeadlineHeap
	slabs          *slab.Pool // or nil until needed
	entryBytes     int
	accountedBytes int // this database's share of Keyspace.memoryBytes
	// color is that of every entry, but for those that source has yet to be given.
	color  color
	source *source // or nil if no snapshot needs anything from here
}

// Index returns the number that SELECT knows the database by.
func (db *DB) Index() int { return db.index }

// Len returns the number of keys, with any that have expired unnoticed.
func (db *DB) Len() int { return db.table.Len() }

// OverheadBytes returns the size of the table of keys and of their deadlines.
func (db *DB) OverheadBytes() (table, deadlines int) {
	return db.table.MemoryBytes(), db.deadlines.timers.MemoryBytes()
}

// Holds reports whether key is in the table, expired or not, with no side effect.
func (db *DB) Holds(key []byte) bool { return db.table.Find(key) != nil }

// Peek returns key's entry or nil, and leaves no trace of the lookup.
func (db *DB) Peek(key []byte) *Entry {
	e := db.table.Find(key)
	if e == nil || !db.isExpired(e) {
		return e
	}
	if db.space.Expiry == ExpiryDeletes {
		db.expire(e)
	}
	return nil
}

// Examine is Peek counted as a hit or a miss, for OBJECT, which announces no miss.
func (db *DB) Examine(key []byte) *Entry {
	e := db.Peek(key)
	if e == nil {
		db.space.Stats.Misses++
	} else {
		db.space.Stats.Hits++
	}
	return e
}

// Inspect is Examine that announces a miss, for commands such as TYPE and TTL
// that ask about a key without using it.
func (db *DB) Inspect(key []byte) *Entry {
	e := db.Examine(key)
	if e == nil {
		db.space.observer.KeyEvent(db, key, Missed.Event("keymiss"))
	}
	return e
}

// Read is the lookup for a command that reads the value.
func (db *DB) Read(key []byte) *Entry { return db.space.touch(db.Inspect(key)) }

// Edit is the lookup for a command that may go on to change the key.
func (db *DB) Edit(key []byte) *Entry {
	e := db.table.Find(key)
	if e == nil {
		return nil
	}
	if db.isExpired(e) {
		db.expire(e)
		return nil
	}
	db.BeforeChange(e)
	return db.space.touch(e)
}

// ReadString returns the string at key, which is valid until the key changes.
func (db *DB) ReadString(key []byte) (value []byte, found bool, err error) {
	e := db.Read(key)
	if e == nil {
		return nil, false, nil
	}
	value, err = e.Bytes()
	return value, true, err
}

// All yields every entry. The database must not change meanwhile.
func (db *DB) All() iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		for e := range db.table.All() {
			if !db.isExpired(e) && !yield(e) {
				return
			}
		}
	}
}

// Scan is [hashtable.Table.Scan] over the keys.
func (db *DB) Scan(cursor uint64, count int, visit func(*Entry)) (next uint64) {
	return db.table.Scan(cursor, count, func(e *Entry) {
		if !db.isExpired(e) {
			visit(e)
		}
	})
}

// Random returns some entry, or nil if there is none.
func (db *DB) Random() *Entry {
	const maxHiddenDraws = 100 // They may all have expired.
	for hidden := 0; db.Len() > 0 && hidden < maxHiddenDraws; {
		switch e := db.table.Random(); {
		case !db.isExpired(e):
			return e
		case db.space.Expiry == ExpiryDeletes:
			db.expire(e)
		default:
			hidden++
		}
	}
	return nil
}

// OverheadBytesOf returns an entry's share of [DB.OverheadBytes].
func (db *DB) OverheadBytesOf(e *Entry) int {
	table, deadlines := db.OverheadBytes()
	if e.timer == 0 {
		return table / db.Len()
	}
	return table/db.Len() + deadlines/db.Expiring()
}
