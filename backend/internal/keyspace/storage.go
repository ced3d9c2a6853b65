package keyspace

import (
	"unsafe"

	"keyway/backend/internal/container/alloc"
	"keyway/backend/internal/container/slab"
)

// A small inline entry lies in a slab of its database, so that a flush can drop the slabs
// with the keys. Any other entry is an object of Go's, and may pass through the freeList.

// allocate returns a zeroed header with room for tailBytes.
func (db *DB) allocate(tailBytes int) *Entry {
	size := alloc.RecordSize[Entry](tailBytes)
	if size > slab.MaxBytes {
		return db.space.freeList.take(tailBytes)
	}
	if db.slabs == nil {
		db.slabs = new(slab.Pool)
	}
	before := db.slackBytes()
	e := (*Entry)(unsafe.Pointer(&db.slabs.Take(size)[0]))
	db.space.slackBytes += db.slackBytes() - before
	*e = Entry{}
	return e
}

// free takes an entry that has left this database, and whose value has no other owner.
func (db *DB) free(e *Entry) {
	if e.isBoxed() || e.MemoryBytes() > slab.MaxBytes {
		db.space.freeList.keep(e)
		return
	}
	before := db.slackBytes()
	db.slabs.Free((*byte)(unsafe.Pointer(e)))
	db.space.slackBytes += db.slackBytes() - before
}

func (db *DB) slackBytes() int {
	if db.slabs == nil {
		return 0
	}
	return db.slabs.SlackBytes()
}

// SlackBytes returns the unused part of the slabs. It is neither in [Keyspace.MemoryBytes]
// nor garbage.
func (k *Keyspace) SlackBytes() int { return k.slackBytes }
