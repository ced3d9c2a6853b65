package load

import "math/rand/v2"

// A sample that reaches either bound is thinned by half.
const (
	maxSampledKeys  = 4096
	maxSampledBytes = 256 << 10
)

// keySample is a bounded sample of weighted keys. A key's expected weight in it is the weight that was added.
type keySample struct {
	names   []byte
	entries []entry
	// least is the weight below which a key is kept only by chance.
	least float64
}

// entry is a key whose name ends at end, and begins where the one before ends.
type entry struct {
	end    int32
	weight float32
}

func (s keySample) emptied() keySample { return keySample{names: s.names[:0], entries: s.entries[:0]} }

func (s *keySample) add(key []byte, weight float64, random *rand.PCG) {
	if len(s.entries) >= maxSampledKeys || len(s.names) >= maxSampledBytes {
		s.thin(random)
	}
	s.keep(key, weight, random)
}

func (s *keySample) keep(key []byte, weight float64, random *rand.PCG) {
	if weight < s.least && float64(random.Uint64())/(1<<64)*s.least >= weight {
		return
	}
	s.names = append(s.names, key...)
	s.entries = append(s.entries, entry{int32(len(s.names)), float32(max(weight, s.least))})
}

// thin works in place: what is kept only ever moves towards the front.
func (s *keySample) thin(random *rand.PCG) {
	before, total := *s, 0.0
	for _, e := range s.entries {
		total += float64(e.weight)
	}
	*s = s.emptied()
	s.least = 2 * total / float64(len(before.entries))
	for key, weight := range before.all {
		s.keep(key, weight, random)
	}
}

func (s keySample) all(yield func(key []byte, weight float64) bool) {
	var start int32
	for _, e := range s.entries {
		if !yield(s.names[start:e.end], float64(e.weight)) {
			return
		}
		start = e.end
	}
}
