package stream

import (
	"encoding/binary"
	"slices"

	"keyway/internal/redis/listpack"
	"keyway/internal/redis/rdb"
)

// Restore reads a stream of the RDB types up to [rdb.TypeStream3]. It checks all
// that the package relies on, and the result is of use only if r has no fault.
func Restore(r *rdb.Reader, valueType rdb.Type) *Stream {
	s := new(Stream)
	newest := s.restoreNodes(r)
	s.findFirstID()
	length := r.Length()
	s.LastID, s.Added = restoreID(r), int64(s.length)
	if valueType >= rdb.TypeStream2 {
		restoreID(r) // The first ID, which the entries have told already.
		s.MaxDeletedID, s.Added = restoreID(r), int64(r.Length())
	}
	if length != uint64(s.length) || s.LastID.Before(newest) {
		r.Fail()
	}
	for range r.Each() {
		s.restoreGroup(r, valueType)
	}
	return s
}

func restoreID(r *rdb.Reader) ID { return ID{r.Length(), r.Length()} }

func binaryID(r *rdb.Reader, data []byte) ID {
	if len(data) != binaryIDBytes {
		r.Fail()
		return ID{}
	}
	return ID{binary.BigEndian.Uint64(data), binary.BigEndian.Uint64(data[8:])}
}

// restoreNodes returns the ID of the last entry.
func (s *Stream) restoreNodes(r *rdb.Reader) (newest ID) {
	for range r.Each() {
		n := &node{base: binaryID(r, r.String()), pack: slices.Clone(r.Listpack())}
		tail := s.nodes.Floor(MaxID())
		if !n.isWellFormed() || tail != nil && (!tail.base.Before(n.base) || !newest.Before(n.base)) {
			r.Fail()
			break
		}
		for e := range n.ascend {
			if e.isDeleted() {
				continue
			}
			if e.ID.Before(n.base) || !newest.Before(e.ID) {
				r.Fail()
			}
			newest = e.ID
		}
		s.addNode(n)
	}
	return newest
}

// isWellFormed reports whether a node can be walked in both directions, and has
// the counts that it claims.
func (n *node) isWellFormed() bool {
	c := checker{pack: n.pack, offset: listpack.First}
	live, deleted, sharedFields := c.number(), c.number(), c.number()
	c.skip(sharedFields)
	c.require(c.number() == 0)
	for !c.failed && c.offset < n.pack.End() {
		start := c.elements
		flags := c.number()
		c.require(flags&^(flagDeleted|flagSameFields) == 0)
		c.number() // The two parts of the ID.
		c.number()
		if flags&flagSameFields != 0 {
			c.skip(sharedFields)
		} else {
			fields := c.number()
			c.skip(fields)
			c.skip(fields)
		}
		elements := c.elements - start
		c.require(c.number() == elements)
		if flags&flagDeleted != 0 {
			deleted--
		} else {
			live--
		}
	}
	return !c.failed && live == 0 && deleted == 0
}

// checker walks a listpack whose elements may not be what they should.
type checker struct {
	pack     listpack.Listpack
	offset   int
	elements int64 // passed so far
	failed   bool
}

func (c *checker) require(condition bool) { c.failed = c.failed || !condition }

func (c *checker) next() (element listpack.Entry) {
	if c.require(c.offset < c.pack.End()); !c.failed {
		element, c.offset = c.pack.At(c.offset)
		c.elements++
	}
	return element
}

// number also requires the shortest form, so that a change of flags moves nothing.
func (c *checker) number() int64 {
	start := c.offset
	element := c.next()
	number, _ := element.Int()
	c.require(element.IsInt() && c.offset-start == listpack.Int(number).EncodedBytes())
	return number
}

func (c *checker) skip(count int64) {
	for c.require(count >= 0); count > 0 && !c.failed; count-- {
		c.next()
	}
}

func (s *Stream) restoreGroup(r *rdb.Reader, valueType rdb.Type) {
	groupName, position := r.String(), Position{LastID: restoreID(r)}
	if valueType >= rdb.TypeStream2 {
		position.Read = int64(r.Length())
	} else {
		position.Read = s.addedUpTo(position.LastID)
	}
	if s.Group(groupName) != nil {
		r.Fail()
		return
	}
	g := s.AddGroup(string(groupName), position)

	// The deliveries come first, and must each be taken by one consumer.
	unowned := new(Consumer)
	for range r.Each() {
		id := binaryID(r, r.Raw(binaryIDBytes))
		if g.Pending.Get(id) != nil {
			r.Fail()
		}
		d := g.Assign(id, unowned)
		d.AtMillis, d.Count = int64(r.Uint64()), int64(r.Length())
	}
	for range r.Each() {
		g.restoreConsumer(r, valueType, unowned)
	}
	if unowned.Pending.Len() > 0 {
		r.Fail()
	}
}

func (g *Group) restoreConsumer(r *rdb.Reader, valueType rdb.Type, unowned *Consumer) {
	consumerName := r.String()
	if g.Consumer(consumerName) != nil {
		r.Fail()
		return
	}
	consumer := g.AddConsumer(string(consumerName), int64(r.Uint64()))
	consumer.ActiveMillis = consumer.SeenMillis
	if valueType >= rdb.TypeStream3 {
		consumer.ActiveMillis = int64(r.Uint64())
	}
	for range r.Each() {
		id := binaryID(r, r.Raw(binaryIDBytes))
		if unowned.Pending.Get(id) == nil {
			r.Fail()
		}
		g.Assign(id, consumer)
	}
}
