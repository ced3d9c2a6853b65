package snapshot

import (
	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/rdb"
)

const (
	// chunkBytes is about the size of what is handed to the file's goroutine.
	chunkBytes = 256 << 10
	// maxWholeBytes is the memory of the largest value that is encoded in one go.
	maxWholeBytes = 64 << 10
)

// portable is a value whose Dump, which must match Redis 7.2's, may choose a newer
// type than it needs.
type portable interface {
	DumpPortably(w *rdb.Writer) rdb.Type
}

// encoder turns keys into records, in the order in which it is given them. A large
// value is only frozen then, and holds its place in the queue until it is its turn.
type encoder struct {
	queue     []piece
	tail      rdb.Writer // follows the queue
	db        int
	version   rdb.Version
	savedKeys int64
	*pipe
}

// piece is bytes, and then perhaps a value that has yet to be encoded.
type piece struct {
	rdb.Writer
	rest keyspace.Frozen
}

// Save implements [keyspace.Saver].
func (e *encoder) Save(db int, name []byte, value keyspace.Value, deadline keyspace.Deadline) {
	if e.isCancelled.Load() {
		return
	}
	e.savedKeys++
	if db != e.db {
		e.tail.SelectDB(db)
		e.db = db
	}
	key := rdb.NewKey(name)
	if deadline != keyspace.NoDeadline {
		key.DeadlineMillis = int64(deadline)
	}
	var rest keyspace.Frozen
	if text, isString := value.(*keyspace.Buffer); isString && len(text.Bytes) <= maxWholeBytes {
		key.Type = rdb.TypeString
		e.tail.Key(key)
		e.tail.String(text.Bytes)
	} else {
		rest = e.keepValue(key, value)
	}
	if rest != nil || len(e.tail.Bytes) >= chunkBytes {
		e.seal(rest)
	}
}

func (e *encoder) keepValue(key rdb.Key, value keyspace.Value) (rest keyspace.Frozen) {
	if freezer, ok := value.(keyspace.Freezer); ok && value.MemoryBytes() > maxWholeBytes {
		key.Type, rest = freezer.Freeze()
	}
	if rest != nil {
		e.tail.Key(key)
	} else {
		e.tail.Entry(key, func(w *rdb.Writer) rdb.Type {
			if old, ok := value.(portable); ok {
				key.Type = old.DumpPortably(w)
			} else {
				key.Type = value.Dump(w)
			}
			return key.Type
		})
	}
	e.version = max(e.version, key.Type.Version())
	return rest
}

// seal moves the tail to the queue. Only a full one earns a successor of full size,
// since writes may freeze any number of values before the first is done.
func (e *encoder) seal(rest keyspace.Frozen) {
	e.queue = append(e.queue, piece{e.tail, rest})
	e.tail = rdb.Writer{}
	if rest == nil {
		e.tail.Bytes = e.newChunk()
	}
}

// advance works on the head of the queue. The pipe must have room.
func (e *encoder) advance() {
	head := &e.queue[0]
	if head.rest != nil && !head.rest(&head.Writer) {
		head.rest = nil
	}
	switch {
	case head.rest == nil:
		e.chunks <- head.Bytes
		e.queue[0], e.queue = piece{}, e.queue[1:]
	case len(head.Bytes) >= chunkBytes:
		e.chunks <- head.Bytes
		head.Bytes = e.newChunk()
	}
}
