package keyspace

import "slices"

// Go cannot fork, so a snapshot is a walk over the live tables that is overtaken
// by writes. One bit in each entry keeps it exact. Starting a snapshot flips the
// color of each database, which leaves all its entries in the wrong color. Whoever
// meets such an entry first, the walk or a command about to change it, hands it
// to the snapshot and recolors it. New entries start in the right color. So each
// key of that moment is handed over once, as it was, and nothing is copied aside.

// color is 0 or colorBit.
type color uint16

func (e *Entry) color() color { return color(e.head & colorBit) }

func (e *Entry) setColor(s color) { e.head = e.head&^colorBit | uint16(s) }

// Saver receives a snapshot's keys, in no order. The key and the value are valid only
// during the call, which may freeze a value of more than 32 KB.
type Saver interface {
	Save(db int, key []byte, value Value, deadline Deadline)
}

// Snapshot is the keyspace at one moment. It must be walked to its end before
// another is taken, even if it is no longer wanted.
type Snapshot struct {
	sources []*source
	batch   []*Entry
}

// source is a database as the snapshot knows it. It follows the contents through
// SWAPDB, and keeps them alive after a flush.
type source struct {
	saver  Saver
	index  int
	home   *DB
	cursor uint64
	// Inline values are lent from here, and not from the views of a command under way.
	views views
	text  Buffer
}

func (s *source) save(e *Entry, deadline Deadline) {
	if e.isString() {
		s.text.Bytes = e.inline()
		s.saver.Save(s.index, e.Key(), &s.text, deadline)
		return
	}
	s.saver.Save(s.index, e.Key(), s.views.read(e), deadline)
	s.views.release()
}

// Snapshot starts a snapshot, in constant time for each database. saver is called
// by [Snapshot.Walk], and from the mutation path.
func (k *Keyspace) Snapshot(saver Saver) *Snapshot {
	s := new(Snapshot)
	for index := range k.databases {
		if db := k.DB(index); db.Len() > 0 {
			db.color ^= colorBit
			db.source = &source{saver: saver, index: index, home: db, views: views{blank: k.views.blank}}
			s.sources = append(s.sources, db.source)
		}
	}
	return s
}

// Walk looks at about count keys, and reports whether any are left.
func (s *Snapshot) Walk(count int) (more bool) {
	if len(s.sources) == 0 {
		return false
	}
	from := s.sources[0]
	db := from.home
	// The cost is all in cache misses, so it works in passes that let them overlap.
	batch := s.batch[:0]
	from.cursor = db.table.Scan(from.cursor, count, func(e *Entry) { batch = append(batch, e) })
	s.batch = slices.DeleteFunc(batch, func(e *Entry) bool { return e.color() == db.color })
	for _, e := range s.batch {
		db.BeforeChange(e)
	}
	if from.cursor == 0 {
		db.source, s.sources[0], s.sources = nil, nil, s.sources[1:]
	}
	return len(s.sources) > 0
}

// BeforeChange must precede a change to the value of an entry that did not come from
// [DB.Edit] or [Open].
func (db *DB) BeforeChange(e *Entry) {
	if db.source != nil && e.color() != db.color {
		e.setColor(db.color)
		db.source.save(e, db.Deadline(e))
	}
}

// relocate tells a snapshot that its source's contents are now in db.
func (db *DB) relocate() {
	if db.source != nil {
		db.source.home = db
	}
}
