package rdb

import (
	"cmp"
	"io"
	"math"
	"slices"

	"keyway/internal/redis/listpack"
)

// deliveriesPerBlock is how many pending entries are read from disk to find one.
const deliveriesPerBlock = 64

// StreamParts is an encoded stream taken apart, for one that is too large to be held or
// restored whole. Its entries and its long lists of pending entries stay where they are.
type StreamParts struct {
	// Outline is the encoded stream without those, and with 0-0 for its last and its
	// highest deleted ID.
	Outline     []byte
	OutlineType Type

	LastID, MaxDeletedID StreamID
	EntriesAdded         uint64

	value     io.ReaderAt
	valueType Type
	// longGroups are those whose pending entries the outline lacks.
	longGroups []longGroup
}

// Delivery is a pending entry.
type Delivery struct {
	Group, Consumer []byte
	// Released means that XNACK has taken it from its consumer.
	Released        bool
	ID              StreamID
	AtMillis, Count uint64
}

// longGroup says where a group's data is. A group lists its pending entries in the
// order of their IDs, and then each consumer lists the IDs of its own.
type longGroup struct {
	name        []byte
	blocks      []deliveryBlock
	consumersAt int64
}

type deliveryBlock struct {
	first      StreamID
	start, end int64
}

// SplitStream takes apart the stream that value begins with. The outline gets at
// most maxDeliveries pending entries.
func SplitStream(value io.ReaderAt, valueType Type, maxDeliveries uint64) (*StreamParts, error) {
	s := &StreamParts{value: value, valueType: valueType, OutlineType: max(valueType, TypeStream2)}
	r, w := s.readerAt(0), new(Writer)
	for range r.Each() {
		r.skipString()
		r.skipString()
	}
	s.EntriesAdded, s.LastID = r.Length(), r.streamID()
	if valueType >= TypeStream2 {
		r.streamID() // The entries tell the first ID.
		s.MaxDeletedID, s.EntriesAdded = r.streamID(), r.Length()
	}
	const emptyFields = 8 // The count of nodes, the length, and three IDs.
	for range emptyFields {
		w.Length(0)
	}
	w.Length(s.EntriesAdded)
	c := streamCopier{r: r, w: w, from: valueType, to: valueType}
	for range c.each {
		maxDeliveries -= s.outlineGroup(c, maxDeliveries)
	}
	if valueType >= TypeStream4 {
		c.copyProducers()
	}
	s.Outline = w.Bytes
	return s, r.Err()
}

func (s *StreamParts) readerAt(offset int64) *Reader {
	return &Reader{input: &input{source: io.NewSectionReader(s.value, offset, math.MaxInt64-offset)}}
}

// outlineGroup returns how many pending entries it has put in the outline.
func (s *StreamParts) outlineGroup(c streamCopier, room uint64) (kept uint64) {
	r, w := c.r, c.w
	group := longGroup{name: slices.Clone(r.String())}
	w.String(group.name)
	c.numbers(2) // The last ID delivered.
	if s.valueType >= TypeStream2 {
		c.numbers(1) // The entries read.
	} else {
		w.Length(math.MaxUint64) // They are unknown.
	}
	count := r.Length()
	if count <= room {
		w.Length(count)
		c.copyDeliveries(count)
		return count
	}

	w.Length(0)
	for i := uint64(0); i < count && r.fault == nil; i++ {
		start := r.input.offset(r.rest)
		if id := r.delivery().ID; i%deliveriesPerBlock == 0 {
			group.blocks = append(group.blocks, deliveryBlock{first: id, start: start})
		}
		group.consumersAt = r.input.offset(r.rest)
		group.blocks[len(group.blocks)-1].end = group.consumersAt
	}
	s.longGroups = append(s.longGroups, group)
	leaveOutIDs := func() {
		for range r.Each() {
			r.discard(streamIDBytes)
		}
		w.Length(0)
	}
	for range c.each {
		c.copyConsumer()
		leaveOutIDs()
	}
	if s.valueType >= TypeStream5 {
		leaveOutIDs()
	}
	return 0
}

func (r *Reader) delivery() Delivery {
	return Delivery{ID: r.binaryStreamID(r.Raw(streamIDBytes)), AtMillis: r.Uint64(), Count: r.Length()}
}

// Entries visits the entries in order, until visit fails. pairs are fields and values in turn.
func (s *StreamParts) Entries(visit func(id StreamID, pairs []listpack.Entry) error) error {
	r := s.readerAt(0)
	for range r.Each() {
		r.streamNode(func(id StreamID, pairs []listpack.Entry) {
			if err := visit(id, pairs); err != nil {
				r.Refuse(err)
			}
		})
		if r.fault == nil {
			r.recycle()
		}
	}
	return r.Err()
}

// Deliveries visits the pending entries that the outline lacks, until visit fails.
func (s *StreamParts) Deliveries(visit func(Delivery) error) error {
	for _, group := range s.longGroups {
		r, index := s.readerAt(group.consumersAt), deliveryIndex{value: s.value, blocks: group.blocks}
		visitIDs := func(consumer []byte, released bool) {
			for range r.Each() {
				d, err := index.find(r.binaryStreamID(r.Raw(streamIDBytes)))
				if d.Group, d.Consumer, d.Released = group.name, consumer, released; cmp.Or(r.fault, err) == nil {
					err = visit(d)
				}
				if err != nil {
					r.Refuse(err)
				}
			}
		}
		for range r.Each() {
			consumer := r.String()
			streamCopier{r: r, from: s.valueType}.copyConsumerTimes()
			visitIDs(consumer, false)
		}
		if s.valueType >= TypeStream5 {
			visitIDs(nil, true)
		}
		if r.fault != nil {
			return r.fault
		}
	}
	return nil
}

// deliveryIndex finds a group's pending entries, and holds one block of them.
type deliveryIndex struct {
	value  io.ReaderAt
	blocks []deliveryBlock

	heldStart int64
	held      []byte
}

func (x *deliveryIndex) find(id StreamID) (Delivery, error) {
	at, isFirst := slices.BinarySearchFunc(x.blocks, id, func(b deliveryBlock, id StreamID) int { return b.first.Compare(id) })
	if !isFirst {
		at = max(at-1, 0)
	}
	if block := x.blocks[at]; block.start != x.heldStart {
		size := int(block.end - block.start)
		x.heldStart, x.held = block.start, slices.Grow(x.held[:0], size)[:size]
		if _, err := x.value.ReadAt(x.held, block.start); err != nil {
			return Delivery{}, err
		}
	}
	for r := NewReader(x.held); len(r.rest) > 0; {
		if d := r.delivery(); d.ID == id {
			return d, nil
		}
	}
	return Delivery{}, ErrCorrupt
}
