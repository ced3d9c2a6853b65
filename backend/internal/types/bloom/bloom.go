// Package bloom is a scalable Bloom filter (Almeida et al., 2007): a set that
// may wrongly say yes, at a chosen rate, but never wrongly says no.
//
// A filter is a chain of layers. A layer that probes k bits for each item has
// k/ln 2 bits for each item of its capacity, so that when it is full half its
// bits are set and it errs once in 2^k. The next layer probes one bit more. The
// rates thus halve, and their sum stays under twice the first.
package bloom

import (
	"iter"
	"math"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/resp"
)

// Limits on a filter's parameters.
const (
	MaxCapacity  = 1 << 30
	MaxExpansion = 1 << 15
	// maxProbes bounds the time for one item, and the number of layers.
	maxProbes = 1024
)

// The ways in which a filter runs out of room.
const (
	errTooLarge   = resp.ServerError("ERR could not create filter")
	ErrFull       = resp.ServerError("ERR non scaling filter is full")
	errCannotGrow = resp.ServerError("ERR problem inserting into filter")
)

// Filter implements [keyspace.Value]. The zero value holds nothing, and must be
// given room by [Filter.Reserve].
type Filter struct {
	layers    []layer
	expansion int

	items, capacity, layerBytes int // sums over the layers
}

type layer struct {
	capacity, probes int
	bits             []byte
}

// Reserve makes the first layer. Each later one holds expansion times as many
// items as the one before; with an expansion of 0 there are none.
func (f *Filter) Reserve(errorRate float64, capacity, expansion, maxBytes int) error {
	_, exponent := math.Frexp(errorRate)
	probes := 1 - exponent // the least for which 2^-probes <= errorRate
	if f.expansion = expansion; expansion > 0 {
		probes++
	}
	if !f.grow(layer{capacity: capacity, probes: probes}, maxBytes) {
		return errTooLarge
	}
	return nil
}

// plannedBytes returns the size that the layer's bits must have.
func (l layer) plannedBytes() (size int, ok bool) {
	const maxLayerCapacity = 1 << 40   // keeps the product in range
	const bitsPerThousandProbes = 1443 // 1000 / ln 2
	if l.probes < 1 || l.probes > maxProbes || l.capacity < 1 || l.capacity > maxLayerCapacity {
		return 0, false
	}
	return (l.capacity*l.probes*bitsPerThousandProbes/1000/64 + 1) * 8, true
}

func (f *Filter) grow(l layer, maxBytes int) bool {
	size, ok := l.plannedBytes()
	if !ok || size > maxBytes-f.layerBytes {
		return false
	}
	l.bits = make([]byte, size)
	f.push(l)
	return true
}

func (f *Filter) push(l layer) {
	f.layers = append(f.layers, l)
	f.capacity += l.capacity
	f.layerBytes += int(unsafe.Sizeof(l)) + len(l.bits)
}

func (f *Filter) nextLayer() layer {
	last := f.layers[len(f.layers)-1]
	return layer{capacity: last.capacity * f.expansion, probes: last.probes + 1}
}

// Add inserts an item unless it seems to be there. The filter does not grow past
// maxBytes.
func (f *Filter) Add(item []byte, maxBytes int) (added bool, err error) {
	hash := xxhash.Sum64(item)
	switch {
	case f.hasHash(hash):
		return false, nil
	case f.items < f.capacity:
	case f.expansion == 0:
		return false, ErrFull
	case !f.grow(f.nextLayer(), maxBytes):
		return false, errCannotGrow
	}
	for at, mask := range f.layers[len(f.layers)-1].probe(hash) {
		*at |= mask
	}
	f.items++
	return true, nil
}

// Has reports whether an item seems to have been added.
func (f *Filter) Has(item []byte) bool { return f.hasHash(xxhash.Sum64(item)) }

func (f *Filter) hasHash(hash uint64) bool {
	return slices.ContainsFunc(f.layers, func(l layer) bool {
		for at, mask := range l.probe(hash) {
			if *at&mask == 0 {
				return false
			}
		}
		return true
	})
}

// probe yields the bits of an item, drawn by SplitMix64 from its hash. Stepping
// by a second hash is cheaper, but misses the promised rate in small layers.
func (l layer) probe(hash uint64) iter.Seq2[*byte, byte] {
	return func(yield func(at *byte, mask byte) bool) {
		state := hash ^ uint64(l.probes)
		for range l.probes {
			state += 0x9E3779B97F4A7C15
			draw := (state ^ state>>30) * 0xBF58476D1CE4E5B9
			draw = (draw ^ draw>>27) * 0x94D049BB133111EB
			if bit, _ := bits.Mul64(draw^draw>>31, uint64(len(l.bits))*8); !yield(&l.bits[bit/8], 1<<(bit%8)) {
				return
			}
		}
	}
}

// Len returns the number of items that were found new.
func (f *Filter) Len() int { return f.items }

// Capacity returns how many items the present layers hold.
func (f *Filter) Capacity() int { return f.capacity }

// LayerCount returns the length of the chain.
func (f *Filter) LayerCount() int { return len(f.layers) }

// Expansion returns what was given to [Filter.Reserve].
func (f *Filter) Expansion() int { return f.expansion }

// Type implements [keyspace.Value], with RedisBloom's name, which its clients expect.
func (*Filter) Type() keyspace.Type { return "MBbloom--" }

// Encoding implements [keyspace.Value], with Redis's answer for a module's type.
func (*Filter) Encoding() string { return "raw" }

// MemoryBytes implements [keyspace.Value].
func (f *Filter) MemoryBytes() int { return int(unsafe.Sizeof(*f)) + f.layerBytes }

// Empty implements [keyspace.Value].
func (*Filter) Empty() bool { return false }

// Clone implements [keyspace.Value].
func (f *Filter) Clone() keyspace.Value {
	clone := &Filter{expansion: f.expansion, items: f.items}
	for _, l := range f.layers {
		l.bits = slices.Clone(l.bits)
		clone.push(l)
	}
	return clone
}
