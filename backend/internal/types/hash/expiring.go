package hash

import (
	"math"
	"unsafe"

	"keyway/backend/internal/container/dict"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/settings"
	"keyway/backend/internal/types/zset"
	"keyway/internal/redis/rdb"
)

// MaxDeadline is the latest that Redis lets a field have. As a score it is exact.
const MaxDeadline keyspace.Deadline = 1<<46 - 1

// expiring is a hash in which some field has a deadline. It is a value of its own
// around the plain one, so other hashes pay nothing for it, and a first deadline
// takes constant time however many fields there are.
type expiring struct {
	*Hash
	deadlines zset.Set
	soonest   keyspace.Deadline
	// frozen has the former deadlines of the fields changed since Freeze, while that lasts.
	frozen map[string]keyspace.Deadline
}

func (e *expiring) deadline(field []byte) keyspace.Deadline {
	score, _ := e.deadlines.Score(field)
	return keyspace.Deadline(score)
}

func (e *expiring) setDeadline(field []byte, deadline keyspace.Deadline, limits settings.Packing) {
	former := e.deadline(field)
	if former == deadline {
		return
	}
	if _, isKept := e.frozen[string(field)]; e.frozen != nil && !isKept {
		e.frozen[string(field)] = former
	}
	if deadline == keyspace.NoDeadline {
		e.deadlines.Remove(field)
	} else {
		e.deadlines.Put(field, float64(deadline), limits)
	}
	for _, score := range e.deadlines.All() {
		e.soonest = keyspace.Deadline(score)
		break
	}
}

// dueSpan returns the ranks of the deadlines before nowMillis.
func (e *expiring) dueSpan(nowMillis int64) zset.Span {
	return zset.ScoreInterval{
		Min: zset.ScoreBound{Score: math.Inf(-1)},
		Max: zset.ScoreBound{Score: float64(nowMillis), Exclusive: true},
	}.SpanIn(&e.deadlines)
}

// Soonest implements [keyspace.PartExpirer].
func (e *expiring) Soonest() keyspace.Deadline { return e.soonest }

// Encoding implements [keyspace.Value].
func (e *expiring) Encoding() string {
	if e.table == nil {
		return "listpackex"
	}
	return e.Hash.Encoding()
}

// MemoryBytes implements [keyspace.Value].
func (e *expiring) MemoryBytes() int {
	const timerBytes = 48 // its place in the keyspace's order of aging values
	return int(unsafe.Sizeof(*e)-unsafe.Sizeof(e.deadlines)) + timerBytes + e.Hash.MemoryBytes() + e.deadlines.MemoryBytes()
}

// Clone implements [keyspace.Value].
func (e *expiring) Clone() keyspace.Value {
	return &expiring{Hash: e.Hash.Clone().(*Hash), deadlines: *e.deadlines.Clone().(*zset.Set), soonest: e.soonest}
}

// Pack implements [keyspace.Collection]. The deadlines need a box.
func (*expiring) Pack() (keyspace.Form, []byte) { return keyspace.Boxed, nil }

// Dump implements [keyspace.Value].
func (e *expiring) Dump(w *rdb.Writer) rdb.Type {
	w.ExpiringHash(int64(e.soonest), e.Len())
	for field, value := range e.All() {
		dumpField(w, e.soonest, field, value, e.deadline(field))
	}
	return rdb.TypeHashExpiring
}

// Freeze implements [keyspace.Freezer].
func (e *expiring) Freeze() (rdb.Type, keyspace.Frozen) {
	if e.table == nil {
		return 0, nil
	}
	soonest, hasBegun := e.soonest, false
	e.frozen = map[string]keyspace.Deadline{}
	pairs := e.table.Freeze(func(w *rdb.Writer, pair *dict.Pair) {
		deadline, hasChanged := e.frozen[string(pair.Key())]
		if !hasChanged {
			deadline = e.deadline(pair.Key())
		}
		dumpField(w, soonest, pair.Key(), pair.Value(), deadline)
	})
	return rdb.TypeHashExpiring, func(w *rdb.Writer) (more bool) {
		if !hasBegun {
			w.Uint64(uint64(soonest)) // The dict goes on with the count.
			hasBegun = true
		}
		if more = pairs(w); !more {
			e.frozen = nil
		}
		return more
	}
}

func dumpField(w *rdb.Writer, soonest keyspace.Deadline, field, value []byte, deadline keyspace.Deadline) {
	if deadline == keyspace.NoDeadline {
		deadline = rdb.Unset
	}
	w.ExpiringField(int64(soonest), field, value, int64(deadline))
}
