// Package list is the value of the list type.
package list

import (
	"keyway/backend/internal/container/quicklist"
	"keyway/backend/internal/container/room"
	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/listpack"
	"keyway/internal/redis/rdb"
)

// Type is the type of a [List].
const Type keyspace.Type = "list"

// List is a quicklist as a [keyspace.Value].
type List struct{ quicklist.List }

// Type implements [keyspace.Value].
func (*List) Type() keyspace.Type { return Type }

// Encoding implements [keyspace.Value].
func (l *List) Encoding() string {
	if l.Packed() {
		return "listpack"
	}
	return "quicklist"
}

// Empty implements [keyspace.Value].
func (l *List) Empty() bool { return l.Len() == 0 }

// Clone implements [keyspace.Value].
func (l *List) Clone() keyspace.Value { return &List{*l.List.Clone()} }

// FirstForm implements [keyspace.Collection].
func (*List) FirstForm() keyspace.Form { return keyspace.ListListpack }

// Pack implements [keyspace.Collection].
func (l *List) Pack() (keyspace.Form, []byte) {
	if !l.Packed() {
		return keyspace.Boxed, nil
	}
	return keyspace.ListListpack, l.Listpack()
}

// View implements [keyspace.Collection].
func (l *List) View(_ keyspace.Form, bytes []byte) {
	if len(bytes) == 0 {
		bytes = room.Listpack(bytes)
	}
	l.Borrow(bytes)
}

// Dump implements [keyspace.Value].
func (l *List) Dump(w *rdb.Writer) rdb.Type {
	var scratch [listpack.MaxIntDigits]byte
	w.Length(uint64(l.Len()))
	for element := range l.All() {
		w.String(element.Bytes(scratch[:]))
	}
	return rdb.TypeList
}

// Freeze implements [keyspace.Freezer]. Each slice is one node.
func (l *List) Freeze() (rdb.Type, keyspace.Frozen) {
	packs, next := l.Share(), 0
	return rdb.TypeListListpacks, func(w *rdb.Writer) bool {
		if next == 0 {
			w.Length(uint64(len(packs)))
		}
		w.ListNode(packs[next])
		packs[next] = nil
		next++
		return next < len(packs)
	}
}

// Restore reads a list in any of its RDB types.
func Restore(r *rdb.Reader, valueType rdb.Type, limit quicklist.Limit) *List {
	l := new(List)
	r.Elements(valueType, func(element []byte) { l.Push(limit, quicklist.Tail, element) })
	return l
}
