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
	value, ok := db.Value(e).(P)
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
// simply be dropped. Two drafts of one key do not see each other's changes, so
// only one of them may be changed.
type Draft[V Value] struct {
	// Value is the one at the key, or an empty one if the key does not exist.
	Value V

	db    *DB
	key   []byte
	entry *Entry
	view  *view // from which Value is lent, or nil
}

// Open returns a draft of the T at key. Any string can be opened as a [Buffer].
func Open[T any, P Pointer[T]](db *DB, key []byte) (Draft[P], error) {
	draft := OpenAny[T, P](db, key)
	value, ok := draft.Value.(P)
	if !ok {
		return Draft[P]{}, ErrWrongType
	}
	if buffer, ok := draft.Value.(*Buffer); ok && draft.Exists() && (buffer.isShared || !draft.entry.isBoxed()) {
		*buffer = Buffer{Bytes: slices.Clone(buffer.Bytes)}
	}
	return Draft[P]{value, db, key, draft.entry, draft.view}, nil
}

// OpenAny is [Open] for a type that has several Go types, of which a missing key
// gives a T. The caller checks the type, and may replace Value.
func OpenAny[T any, P Pointer[T]](db *DB, key []byte) Draft[Value] {
	if e := db.Edit(key); e != nil {
		return db.draftOf(key, e)
	}
	if collection, ok := Value(P(nil)).(Collection); ok {
		v := db.space.views.edit(collection.FirstForm(), nil)
		return Draft[Value]{Value: v.value, db: db, key: key, view: v}
	}
	return Draft[Value]{Value: P(new(T)), db: db, key: key}
}

// OpenEntry returns a draft of an entry from [DB.EntryWithExpiredPart], or another that
// holds a [PartExpirer], without counting as a use of its key.
func (db *DB) OpenEntry(e *Entry) Draft[Value] {
	db.BeforeChange(e)
	return db.draftOf(e.Key(), e)
}

func (db *DB) draftOf(key []byte, e *Entry) Draft[Value] {
	if e.isBoxed() || e.isString() {
		return Draft[Value]{Value: db.Value(e), db: db, key: key, entry: e}
	}
	v := db.space.views.edit(e.form(), e.inline())
	return Draft[Value]{Value: v.value, db: db, key: key, entry: e, view: v}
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
	switch {
	case !d.Value.Empty():
		d.store()
		d.db.changed(d.key, event)
	case d.Exists():
		d.db.drop(d.entry, event, Generic.Event("del"))
		d.entry = nil
	}
}

// CommitEncoding is [Draft.Commit] for a value that may have a new encoding but has
// the same content, of which nobody is told.
func (d *Draft[V]) CommitEncoding() {
	if d.Exists() {
		d.store()
		d.db.changed(d.key)
	}
}

func (d *Draft[V]) store() {
	db, e, limitBytes := d.db, d.entry, maxPackedBytes
	wasBoxed := e != nil && e.isBoxed()
	if wasBoxed {
		limitBytes /= 2 // A value near the limit must not change form with every command.
	}
	form, bytes := pack(d.key, d.Value, limitBytes)
	if form == Boxed && d.view != nil {
		d.view.giveAway()
		d.view = nil
	}
	switch {
	case form != Boxed && e != nil && e.fits(bytes):
		e.setInline(form, bytes)
	case form != Boxed:
		d.entry = db.link(e, db.newInline(d.key, form, bytes))
	case wasBoxed:
		box, size := e.box(), d.Value.MemoryBytes()
		db.entryBytes += size - box.valueBytes
		box.value, box.valueBytes = d.Value, size
		db.partDeadlines.track(e)
	default:
		d.entry = db.link(e, newBoxed(d.key, d.Value))
	}
}
