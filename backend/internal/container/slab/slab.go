// Package slab allocates small records without pointers from slabs of 8 KB.
//
// A record that Go has allocated becomes free only by a cycle of the collector, which
// must mark every other record to find it. Here it is free at once, and a slab that
// has emptied can take records of another size. So replacing records needs no cycle,
// and one that runs for another reason marks a slab instead of a hundred records.
//
// A slab is an ordinary object, which any pointer into it keeps alive. A pool and all
// its records can therefore be dropped without freeing anything.
package slab

import (
	"math/bits"
	"unsafe"
)

// A record's size is a multiple of stepBytes within these bounds. Larger ones would leave
// too much of a slab unused.
const (
	MinBytes  = 16
	MaxBytes  = 256
	stepBytes = 8
)

const (
	// slabBytes is the size of Go's pages. An object of that size has a page to itself,
	// so a record's address, rounded down, is its slab's.
	slabBytes = 8 << 10
	areaBytes = slabBytes - int(unsafe.Sizeof(header{}))
	// A pool keeps up to one in spareShare of its slabs empty. The least is for a few records
	// of different sizes that come and go; the most holds what expires between two runs of
	// expiry on a busy store.
	spareShare = 8
	minSpares  = 16
	maxSpares  = 512
)

type header struct {
	taken       [slabBytes / MinBytes / 64]uint64 // a bit for each record
	place       uint32                            // in Pool.open, unless the slab is full
	count       uint16
	recordBytes uint16
}

type slab struct {
	header
	area [areaBytes]byte
}

func newSlab() *slab {
	s := new(slab)
	if slabOf(&s.area[0]) != s {
		panic("slab: Go no longer aligns an object of 8 KB to its size")
	}
	return s
}

func slabOf(record *byte) *slab {
	return (*slab)(unsafe.Add(unsafe.Pointer(record), -int(uintptr(unsafe.Pointer(record))%slabBytes)))
}

func offsetOf(record *byte) uint32 {
	return uint32(uintptr(unsafe.Pointer(record))%slabBytes - unsafe.Sizeof(header{}))
}

func (s *slab) isFull() bool { return (int(s.count)+1)*int(s.recordBytes) > areaBytes }

// take returns the first free record of a slab that is not full.
func (s *slab) take() []byte {
	word := 0
	for ^s.taken[word] == 0 {
		word++
	}
	bit := bits.TrailingZeros64(^s.taken[word])
	s.taken[word] |= 1 << bit
	s.count++
	size := int(s.recordBytes)
	return s.area[(word*64+bit)*size:][:size:size]
}

func (s *slab) free(record *byte) {
	index := offsetOf(record) / uint32(s.recordBytes)
	s.taken[index/64] &^= 1 << (index % 64)
	s.count--
}

// Pool is the slabs of one owner. The zero value is empty.
type Pool struct {
	open       [MaxBytes/stepBytes + 1][]*slab // by size, those neither full nor empty
	spares     []*slab
	slabs      int // with the spares
	takenBytes int
}

// SlackBytes returns the memory that the pool holds beyond its records.
func (p *Pool) SlackBytes() int { return p.slabs*slabBytes - p.takenBytes }

// Take returns a record, whose bytes are whatever was there.
func (p *Pool) Take(size int) []byte {
	open := &p.open[size/stepBytes]
	if len(*open) == 0 {
		p.reopen(p.emptySlab(size))
	}
	s := (*open)[len(*open)-1]
	record := s.take()
	if s.isFull() {
		p.close(s)
	}
	p.takenBytes += size
	return record
}

// Free takes back, by its first byte, a record from this pool. Its bytes stay as they are
// until the next Take.
func (p *Pool) Free(record *byte) {
	s := slabOf(record)
	if s.isFull() {
		p.reopen(s)
	}
	s.free(record)
	p.takenBytes -= int(s.recordBytes)
	if s.count > 0 {
		return
	}
	p.close(s)
	p.spares = append(p.spares, s)
	for len(p.spares) > min(max(p.slabs/spareShare, minSpares), maxSpares) {
		pop(&p.spares)
		p.slabs--
	}
}

func (p *Pool) emptySlab(recordBytes int) (s *slab) {
	if len(p.spares) > 0 {
		s = pop(&p.spares)
	} else {
		s = newSlab()
		p.slabs++
	}
	s.recordBytes = uint16(recordBytes)
	return s
}

func (p *Pool) reopen(s *slab) {
	open := &p.open[s.recordBytes/stepBytes]
	s.place, *open = uint32(len(*open)), append(*open, s)
}

func (p *Pool) close(s *slab) {
	open := &p.open[s.recordBytes/stepBytes]
	if last := pop(open); last != s {
		last.place, (*open)[s.place] = s.place, last
	}
}

// pop leaves no pointer behind that would keep the slab alive.
func pop(stack *[]*slab) *slab {
	last := len(*stack) - 1
	s := (*stack)[last]
	(*stack)[last], *stack = nil, (*stack)[:last]
	return s
}
