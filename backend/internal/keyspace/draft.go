package keyspace

import "slices"

// Pointer constrains P to be the [Value] *T. Callers name only T.
type Pointer[T any] interface {
	*T
	Value
}

// Lookup returns the T at key for reading, or nil if there is no such key.
func Lookup[T any, P Pointer[T]](db *DB, key []byte) (P, error) {
	e := db.Read(key)
	if e == nil {
		return nil, nil
	}
	value, ok := e.Value().(P)
	if !ok {
		return nil, ErrWrongType
	}
	return value, nil
}

// Read is [Lookup] for which a missing key is an empty T.
func Read[T any, P Pointer[T]](db *DB, key []byte) (P, error) {
	value, err := Lookup[T, P](db, key)
	if value == nil && err == nil {
		value = new(T)
	}
	return value, err
}

// Draft is a value that has been opened for change. If Value is changed,
// [Draft.Commit] must follow before the command ends; if not, the draft can
// simply be dropped.
type Draft[V Value] struct {
	// Value is the one at the key, or an empty one if the key does not exist.
	Value V

	db    *DB
	key   []byte
	entry *Entry
}

// Open returns a draft of the T at key. Any string can be opened as a [Buffer].
func Open[T any, P Pointer[T]](db *DB, key []byte) (Draft[P], error) {
	draft := Draft[P]{db: db, key: key, entry: db.Edit(key)}
	if draft.entry == nil {
		draft.Value = new(T)
		return draft, nil
	}
	value := draft.entry.Value()
	var ok bool
	if draft.Value, ok = value.(P); !ok {
		return Draft[P]{}, ErrWrongType
	}
	if buffer, ok := value.(*Buffer); ok && (buffer.isShared || !draft.entry.isBoxed()) {
		*buffer = Buffer{Bytes: slices.Clone(buffer.Bytes)}
	}
	return draft, nil
}

// OpenAny is [Open] for a type that has several Go types. A missing key gives a
// nil Value, which the caller may replace, like any other.
func OpenAny(db *DB, key []byte) Draft[Value] {
	draft := Draft[Value]{db: db, key: key, entry: db.Edit(key)}
	if draft.entry != nil {
		draft.Value = draft.entry.Value()
	}
	return draft
}

// OpenEntry returns a draft of an entry, without counting as a use of its key.
func (db *DB) OpenEntry(e *Entry) Draft[Value] {
	db.BeforeChange(e)
	return Draft[Value]{Value: e.Value(), db: db, key: e.Key(), entry: e}
}

// Exists reports whether the key exists.
func (d *Draft[V]) Exists() bool { return d.entry != nil }

// Commit makes a change to Value known. It creates the key if it was missing,
// and deletes it if the value is now empty. It may be called again after
// further changes.
func (d *Draft[V]) Commit(event Event) { d.CommitChanges(event, 1) }

// CommitChanges is [Draft.Commit] for an edit that adds count to [Keyspace.Changes].
func (d *Draft[V]) CommitChanges(event Event, count int) {
	d.db.space.CountChanges(count)
	d.entry = d.db.commit(d.key, d.entry, d.Value, event)
}

func (db *DB) commit(key []byte, e *Entry, value Value, event Event) *Entry {
	if value.Empty() {
		if e != nil {
			db.drop(e, event, Generic.Event("del"))
		}
		return nil
	}
	if e == nil || !e.isBoxed() {
		e = db.link(e, newBoxed(key, value))
	} else {
		box, size := e.box(), value.MemoryBytes()
		db.entryBytes += size - box.valueBytes
		box.value, box.valueBytes = value, size
		db.partDeadlines.track(e)
	}
	db.changed(key, event)
	return e
}
