package keyspace

import "keyway/backend/internal/container/room"

// maxKeptViews is how many views of each form are reused. A command that needs more
// leaves the rest to the collector.
const maxKeptViews = 8

// views lends the values through which inline collections are used, so that a command
// on one makes no garbage. A reader's view is over the entry itself. A writer's is over
// a copy in the view's room, from which the commit copies it back.
type views struct {
	blank Blank
	kept  [Boxed][maxKeptViews]view
	lent  [Boxed]uint8 // how many of each form's kept views are in use
}

type view struct {
	value  Collection // nil until first lent, and after giveAway
	room   []byte
	isKept bool
}

func (s *views) take(form Form) *view {
	if s.lent[form] == maxKeptViews {
		return &view{value: s.blank(form)}
	}
	v := &s.kept[form][s.lent[form]]
	s.lent[form]++
	if v.value == nil {
		v.value, v.isKept = s.blank(form), true
	}
	return v
}

// read returns an entry's value.
func (s *views) read(e *Entry) Value {
	switch form := e.form(); form {
	case Boxed:
		return e.box().value
	case plainString:
		return &Buffer{Bytes: e.inline()}
	default:
		value := s.take(form).value
		value.View(form, e.inline())
		return value
	}
}

// edit returns a view over a copy of bytes.
func (s *views) edit(form Form, bytes []byte) *view {
	v := s.take(form)
	if v.isKept && v.room == nil {
		v.room = make([]byte, 0, room.Bytes)
	}
	v.value.View(form, append(v.room, bytes...))
	return v
}

func (s *views) release() { clear(s.lent[:]) }

// giveAway lets the view's value outlive the command, as a box's must.
func (v *view) giveAway() {
	v.value.Detach()
	v.value = nil
}

// Value returns an entry's value, for reading only. It is valid until the key changes
// or [Keyspace.ReleaseValues] is called.
func (db *DB) Value(e *Entry) Value { return db.space.views.read(e) }

// ReleaseValues ends the use of every value and draft that the keyspace has returned.
// It should follow each command; without it, they are only allocated anew.
func (k *Keyspace) ReleaseValues() { k.views.release() }
