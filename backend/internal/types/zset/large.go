package zset

import (
	"encoding/binary"
	"math"
	"unsafe"

	"keyway/backend/internal/container/dict"
	"keyway/backend/internal/container/ranktree"
)

// large is the form for many members. A member's bytes exist once: the tree's
// strings point at the dict's keys, which never change.
type large struct {
	members dict.Dict // the values are scores in binary
	order   ranktree.Tree
}

func scoreOf(pair *dict.Pair) float64 {
	return math.Float64frombits(binary.LittleEndian.Uint64(pair.Value()))
}

func itemOf(pair *dict.Pair) ranktree.Item {
	member := pair.Key()
	return ranktree.Item{Score: scoreOf(pair), Member: unsafe.String(unsafe.SliceData(member), len(member))}
}

func memberOf(item ranktree.Item) []byte {
	return unsafe.Slice(unsafe.StringData(item.Member), len(item.Member))
}

func (l *large) put(member []byte, score float64) (added bool) {
	var encoded [8]byte
	binary.LittleEndian.PutUint64(encoded[:], math.Float64bits(score))
	pair := l.members.Find(member)
	if added = pair == nil; added {
		pair = l.members.Add(member, encoded[:])
	} else {
		l.order.DeleteAt(l.order.Rank(itemOf(pair)))
		l.members.BeforeChange(pair)
		copy(pair.Value(), encoded[:])
	}
	l.order.Insert(itemOf(pair))
	return added
}

func (l *large) remove(member []byte) bool {
	pair := l.members.Delete(member)
	if pair != nil {
		l.order.DeleteAt(l.order.Rank(itemOf(pair)))
	}
	return pair != nil
}

func (l *large) removeAt(rank int) { l.members.Delete(memberOf(l.order.DeleteAt(rank))) }

func (l *large) each(span Span, direction Direction, visit func([]byte, float64) bool) {
	yield := func(item ranktree.Item) bool { return visit(memberOf(item), item.Score) }
	if direction == Descending {
		l.order.Descend(span.From, span.To)(yield)
	} else {
		l.order.Ascend(span.From, span.To)(yield)
	}
}
