package stream

import (
	"iter"

	"keyway/internal/redis/listpack"
)

// node is a run of entries in one listpack. The layout is Redis's, because
// approximate trimming shows where nodes end, and DUMP shows their bytes.
//
//	header: live count | deleted count | field count | field ... | 0
//	entry:  flags | millis offset | sequence offset | body | elements so far
//	body:   value ...                       if it has the header's fields
//	        field count | field value ...   otherwise
//
// IDs are stored as offsets from base. A deleted entry is only flagged.
type node struct {
	base ID
	pack listpack.Listpack
	// isShared means that a snapshot may be reading pack, so an edit must copy it.
	isShared bool
}

const (
	flagDeleted    = 1
	flagSameFields = 2

	// leadElements counts an entry's flags and ID.
	leadElements = 3
)

func newNode(base ID, pairs [][]byte) *node {
	pack := listpack.New(0).Append(listpack.Int(0), listpack.Int(0), listpack.Int(int64(len(pairs)/2)))
	for i := 0; i < len(pairs); i += 2 {
		pack = pack.Append(listpack.Text(pairs[i]))
	}
	return &node{base: base, pack: pack.Append(listpack.Int(0))}
}

func (n *node) intAt(offset int) (number, next int) {
	element, next := n.pack.At(offset)
	value, _ := element.Int()
	return int(value), next
}

// header is the decoded start of a node.
type header struct {
	live, deleted    int
	fields, fieldsAt int
}

func (n *node) header() (h header) {
	offset := listpack.First
	h.live, offset = n.intAt(offset)
	h.deleted, offset = n.intAt(offset)
	h.fields, h.fieldsAt = n.intAt(offset)
	return h
}

func (n *node) firstEntryAt(h header) int { return n.pack.Skip(h.fieldsAt, h.fields+1) }

// recount adds to the header's counts, which may move every entry.
func (n *node) recount(live, deleted int) {
	h := n.header()
	n.pack = n.pack.Splice(listpack.First, 2, listpack.Int(int64(h.live+live)), listpack.Int(int64(h.deleted+deleted)))
}

func (n *node) hasFields(pairs [][]byte) bool {
	h := n.header()
	if h.fields != len(pairs)/2 {
		return false
	}
	for i, offset := 0, h.fieldsAt; i < len(pairs); i += 2 {
		var field listpack.Entry
		if field, offset = n.pack.At(offset); !field.Equal(listpack.Text(pairs[i])) {
			return false
		}
	}
	return true
}

func (n *node) append(id ID, pairs [][]byte) {
	millis, sequence := listpack.Int(int64(id.Millis-n.base.Millis)), listpack.Int(int64(id.Sequence-n.base.Sequence))
	elements := leadElements
	if n.hasFields(pairs) {
		n.pack = n.pack.Append(listpack.Int(flagSameFields), millis, sequence)
		for i := 1; i < len(pairs); i += 2 {
			n.pack = n.pack.Append(listpack.Text(pairs[i]))
		}
		elements += len(pairs) / 2
	} else {
		n.pack = n.pack.Append(listpack.Int(0), millis, sequence, listpack.Int(int64(len(pairs)/2)))
		for _, text := range pairs {
			n.pack = n.pack.Append(listpack.Text(text))
		}
		elements += 1 + len(pairs)
	}
	n.pack = n.pack.Append(listpack.Int(int64(elements)))
	n.recount(1, 0)
}

// Entry is a view of an entry, valid until the stream's entries change.
type Entry struct {
	ID ID
	// Fields is the number of fields, each of which has a value.
	Fields int

	node       *node
	flags      int
	at, bodyAt int
}

func (n *node) entryAt(offset int, h header) Entry {
	e := Entry{node: n, at: offset, Fields: h.fields}
	var millis, sequence int
	e.flags, offset = n.intAt(offset)
	millis, offset = n.intAt(offset)
	sequence, e.bodyAt = n.intAt(offset)
	e.ID = ID{n.base.Millis + uint64(millis), n.base.Sequence + uint64(sequence)}
	if !e.hasSameFields() {
		e.Fields, e.bodyAt = n.intAt(e.bodyAt)
	}
	return e
}

func (e Entry) isDeleted() bool { return e.flags&flagDeleted != 0 }

func (e Entry) hasSameFields() bool { return e.flags&flagSameFields != 0 }

// flagAsDeleted moves nothing, since any flags take one byte.
func (e Entry) flagAsDeleted() {
	e.node.pack = e.node.pack.Replace(e.at, listpack.Int(int64(e.flags|flagDeleted)))
}

// Pairs yields the fields with their values.
func (e Entry) Pairs() iter.Seq2[listpack.Entry, listpack.Entry] {
	return func(yield func(field, value listpack.Entry) bool) {
		pack, sharedAt, offset := e.node.pack, e.node.header().fieldsAt, e.bodyAt
		for range e.Fields {
			var field, value listpack.Entry
			if e.hasSameFields() {
				field, sharedAt = pack.At(sharedAt)
			} else {
				field, offset = pack.At(offset)
			}
			if value, offset = pack.At(offset); !yield(field, value) {
				return
			}
		}
	}
}

// ascend yields every entry, deleted ones too.
func (n *node) ascend(yield func(Entry) bool) {
	h := n.header()
	for offset := n.firstEntryAt(h); offset < n.pack.End(); {
		e := n.entryAt(offset, h)
		if !yield(e) {
			return
		}
		bodyElements := e.Fields
		if !e.hasSameFields() {
			bodyElements *= 2
		}
		offset = n.pack.Skip(e.bodyAt, bodyElements+1)
	}
}

// descend is ascend from the other end.
func (n *node) descend(yield func(Entry) bool) {
	h := n.header()
	for offset := n.pack.End(); ; {
		offset = n.pack.Prev(offset)
		elements, _ := n.intAt(offset)
		if elements == 0 { // The end of the header.
			return
		}
		if offset = n.pack.Skip(offset, -elements); !yield(n.entryAt(offset, h)) {
			return
		}
	}
}

// endsBefore reports whether the last entry, deleted or not, is before id.
func (n *node) endsBefore(id ID) bool {
	for last := range n.descend {
		return last.ID.Before(id)
	}
	return true
}
