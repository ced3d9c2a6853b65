package rdb

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"

	"keyway/internal/redis/listpack"
)

// StreamID names an entry of a stream.
type StreamID struct{ Millis, Sequence uint64 }

// Compare orders IDs as a stream does.
func (id StreamID) Compare(other StreamID) int {
	return cmp.Or(cmp.Compare(id.Millis, other.Millis), cmp.Compare(id.Sequence, other.Sequence))
}

func (id StreamID) String() string {
	return strconv.FormatUint(id.Millis, 10) + "-" + strconv.FormatUint(id.Sequence, 10)
}

func (r *Reader) streamID() StreamID { return StreamID{r.Length(), r.Length()} }

func (r *Reader) binaryStreamID(data []byte) StreamID {
	if len(data) != streamIDBytes {
		r.Fail()
		return StreamID{}
	}
	return StreamID{binary.BigEndian.Uint64(data), binary.BigEndian.Uint64(data[8:])}
}

// streamNode reads a run of entries, and visits those that are not flagged as deleted.
//
//	header: live count | deleted count | field count | field ... | 0
//	entry:  flags | millis offset | sequence offset | body | count of the elements before
//	body:   value ...                       if it has the header's fields
//	        field count | field value ...   otherwise
func (r *Reader) streamNode(visit func(id StreamID, pairs []listpack.Entry)) {
	const flagDeleted, flagSameFields = 1, 2
	base := r.binaryStreamID(r.String())
	node := nodeElements{r, slices.Collect(r.Listpack().All())}
	node.take(2)
	fields := node.take(node.number())
	node.take(1)
	var merged []listpack.Entry
	for len(node.rest) > 0 && r.fault == nil {
		flags, id := node.number(), StreamID{base.Millis + node.number(), base.Sequence + node.number()}
		var pairs []listpack.Entry
		if flags&flagSameFields == 0 {
			pairs = node.take(2 * node.number())
		} else {
			merged = merged[:0]
			for i, value := range node.take(uint64(len(fields))) {
				merged = append(merged, fields[i], value)
			}
			pairs = merged
		}
		if node.take(1); flags&flagDeleted == 0 && r.fault == nil {
			visit(id, pairs)
		}
	}
}

// nodeElements are the unread elements of a node. Asking for too many fails r.
type nodeElements struct {
	r    *Reader
	rest []listpack.Entry
}

func (n *nodeElements) take(count uint64) (taken []listpack.Entry) {
	if count > uint64(len(n.rest)) {
		n.r.Fail()
		return nil
	}
	taken, n.rest = n.rest[:count], n.rest[count:]
	return taken
}

func (n *nodeElements) number() uint64 {
	for _, element := range n.take(1) {
		if number, ok := element.Int(); ok {
			return uint64(number)
		}
	}
	n.r.Fail()
	return 0
}
