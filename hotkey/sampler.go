package hotkey

import (
	"math"
	"math/rand/v2"
	"time"
)

const (
	// MaxKeyBytes is the longest name that is counted.
	MaxKeyBytes = 1024

	samplesPerSecond = 8000
	// A batch that reaches either bound is thinned by half.
	maxBatchSamples  = 4096
	maxBatchKeyBytes = 512 << 10
	maxBatchNotes    = 64
)

// Sample is one key's part in one request.
type Sample struct {
	Key      []byte
	Database int
	Client   string
	// Combinable is for a write that could be sent in one command with its like.
	Write, Combinable bool
	// Weight is how many requests the sample stands for. It is zero in a note,
	// which only tells of a size.
	Weight float64
	// Bytes are those of the request and the reply. Whole says that they are all
	// about this key, and Members is its length if the reply told it.
	Bytes, Members int
	Whole          bool
	// Latency is zero if no shard was asked.
	Latency time.Duration
}

// Sampler takes about 8,000 samples a second from one loop's requests, whatever its load.
type Sampler struct {
	skip, period int
	random       *rand.Rand
	// drawn counts samples since the period was set, and offered those that picking
	// every request would have given since the last Take.
	drawn, offered int

	filling, taken batch
	notes          int
	largestNote    int
}

type batch struct {
	samples     []Sample
	keys        []byte
	leastWeight float64
}

// NewSampler returns a sampler that starts by picking every request.
func NewSampler(random rand.Source) Sampler { return Sampler{period: 1, random: rand.New(random)} }

// Due counts a request, and reports whether to call [Sampler.Draw] for it.
func (s *Sampler) Due() bool {
	s.skip--
	return s.skip < 0
}

// Draw returns the weight of the request that is due, which will yield so many samples.
// The gap to the next is random, so that no pattern in a pipeline can hide from it.
func (s *Sampler) Draw(samples int) (weight float64) {
	weight, samples = float64(s.period), max(samples, 1)
	if s.drawn, s.offered = s.drawn+samples, s.offered+samples*s.period; s.drawn >= maxBatchSamples {
		s.drawn, s.period = 0, 2*s.period // The load has jumped, and the next Take is too far off.
	}
	s.skip = s.random.IntN(2*s.period - 1)
	return weight
}

// WantsNote reports whether to add a note about a request of this size.
func (s *Sampler) WantsNote(sizeBytes int) bool {
	wanted := s.notes < maxBatchNotes || sizeBytes > s.largestNote
	s.notes, s.largestNote = s.notes+1, max(s.largestNote, sizeBytes)
	return wanted
}

// Add keeps a sample, with a copy of its key.
func (s *Sampler) Add(sample Sample) {
	if len(sample.Key) > MaxKeyBytes {
		return
	}
	if len(s.filling.samples) >= maxBatchSamples || len(s.filling.keys) >= maxBatchKeyBytes {
		s.thin()
	}
	s.keep(sample)
}

// keep gives a sample that is too light for the batch a chance in proportion.
func (s *Sampler) keep(sample Sample) {
	if least := s.filling.leastWeight; 0 < sample.Weight && sample.Weight < least {
		if s.random.Float64()*least >= sample.Weight {
			return
		}
		sample.Weight = least
	}
	s.filling.add(sample)
}

func (b *batch) add(sample Sample) {
	start := len(b.keys)
	b.keys = append(b.keys, sample.Key...)
	sample.Key = b.keys[start:]
	b.samples = append(b.samples, sample)
}

// thin works in place: what is kept only ever moves towards the front.
func (s *Sampler) thin() {
	all := s.filling.samples
	var total float64
	for _, sample := range all {
		total += sample.Weight
	}
	s.filling = batch{all[:0], s.filling.keys[:0], 2 * total / float64(len(all))}
	for _, sample := range all {
		if sample.Weight > 0 || s.random.IntN(2) == 0 {
			s.keep(sample)
		}
	}
}

// Take returns the samples since the last call, which was elapsed ago. They stay
// valid until the next.
func (s *Sampler) Take(elapsed time.Duration) []Sample {
	if len(s.filling.samples) == 0 && cap(s.taken.samples) > maxBatchSamples/4 { // The burst is over.
		s.taken = batch{}
	}
	s.filling, s.taken = batch{samples: s.taken.samples[:0], keys: s.taken.keys[:0]}, s.filling
	s.notes, s.largestNote = 0, 0
	wanted := samplesPerSecond * max(elapsed, time.Millisecond).Seconds()
	s.period = max(1, int(math.Ceil(float64(s.offered)/wanted)))
	s.skip, s.drawn, s.offered = min(s.skip, 2*s.period), 0, 0
	return s.taken.samples
}
