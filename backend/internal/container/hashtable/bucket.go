package hashtable

import "encoding/binary"

const (
	bucketSlots = 6
	countIndex  = 7 // the byte of bucket.tags that counts the slots in use
)

// bucket is 64 bytes when E is a pointer. A chain has no gaps: slots fill from
// the front, and only a full bucket has an overflow.
type bucket[E Entry] struct {
	tags     [8]byte // 0 for a free slot
	slots    [bucketSlots]E
	overflow *bucket[E]
}

// tagOf takes bits that choose no bucket, and is never 0.
func tagOf(hash uint64) byte { return max(byte(hash>>56), 1) }

func (b *bucket[E]) entries() []E { return b.slots[:b.tags[countIndex]] }

// matching compares all tags at once. It sets the top bit of byte i if slot i
// has the tag.
func (b *bucket[E]) matching(tag byte) uint64 {
	const (
		everyByte = 0x0101010101010101
		lowBits   = 0x7f * everyByte
		slotBits  = 0x80 * everyByte >> (8 * (8 - bucketSlots))
	)
	difference := binary.LittleEndian.Uint64(b.tags[:]) ^ uint64(tag)*everyByte
	return ^(difference&lowBits + lowBits | difference) & slotBits
}

func (b *bucket[E]) overflowCount() (count int) {
	for ; b.overflow != nil; b = b.overflow {
		count++
	}
	return count
}

// push adds an entry to the end of the chain that starts at b.
func (t *Table[E]) push(b *bucket[E], tag byte, entry E) {
	for b.tags[countIndex] == bucketSlots {
		if b.overflow == nil {
			b.overflow = t.newOverflow()
			t.overflows++
		}
		b = b.overflow
	}
	slot := b.tags[countIndex]
	b.tags[slot], b.slots[slot] = tag, entry
	b.tags[countIndex]++
}

func (t *Table[E]) newOverflow() *bucket[E] {
	b := t.spare
	if b == nil {
		return new(bucket[E])
	}
	t.spare, b.overflow = b.overflow, nil
	return b
}

// keepOverflows takes a chain that a split has emptied. Most splits leave one, and as garbage
// they would come to a third of the size of the table.
func (t *Table[E]) keepOverflows(b *bucket[E]) {
	const maxSpares, minBuckets = 16, 1024 // Spares are not accounted, so only a large table has any.
	for b != nil && t.buckets.Len() >= minBuckets && (t.spare == nil || 1+t.spare.overflowCount() < maxSpares) {
		next := b.overflow
		*b = bucket[E]{overflow: t.spare}
		t.spare, b = b, next
	}
}

// remove fills a slot of b with the last entry of the chain that starts at head.
func (t *Table[E]) remove(head, b *bucket[E], slot int) {
	var previous *bucket[E]
	last := head
	for last.overflow != nil {
		previous, last = last, last.overflow
	}
	var none E
	last.tags[countIndex]--
	end := last.tags[countIndex]
	b.tags[slot], b.slots[slot] = last.tags[end], last.slots[end]
	last.tags[end], last.slots[end] = 0, none
	if end == 0 && previous != nil {
		previous.overflow = nil
		t.overflows--
	}
}
