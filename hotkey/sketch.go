package hotkey

import (
	"bytes"
	"cmp"
	"iter"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	sketchBuckets = 256
	bucketSlots   = 8
	clientsPerKey = 4
	// forgottenSamples is the count below which a slot is free again.
	forgottenSamples = 0.05
)

// sketch holds decaying counts for the keys that were sampled most, in fixed
// memory. A key competes for the slots of one bucket, and replaces the one with
// the fewest samples. It starts from zero there, so no count is ever too high:
// a stream of rare keys churns the weakest slots and promotes nothing.
type sketch struct {
	buckets *[sketchBuckets][bucketSlots]slot
	turn    int // breaks ties, so that newcomers do not all take the same slot
}

type slot struct {
	hash     uint64
	key      []byte
	database int
	shard    int

	samples, reads, writes, readBytes, writeBytes float64
	latencies
	// fastest is the lowest of the last timed latencies.
	fastest time.Duration
	timed   int
	// service estimates the shard's time for one request.
	service time.Duration
	clients [clientsPerKey]clientCount
}

// latencies are those of the samples that a shard answered.
type latencies struct{ count, sum float64 }

func (l *latencies) add(latency time.Duration) {
	if latency > 0 {
		l.count, l.sum = l.count+1, l.sum+float64(latency)
	}
}

func (l *latencies) fade(factor float64) { l.count, l.sum = l.count*factor, l.sum*factor }

type clientCount struct {
	name   string
	weight float64
}

func (s *slot) id() ID { return ID{Name(s.key), s.database} }

func (s *slot) requests() float64 { return s.reads + s.writes }

func hashOf(key []byte, database int) uint64 { return xxhash.Sum64(key) + uint64(database) }

func (s *sketch) find(key []byte, database int) *slot {
	if s.buckets == nil {
		return nil
	}
	hash := hashOf(key, database)
	bucket := &s.buckets[hash%sketchBuckets]
	for i := range bucket {
		if candidate := &bucket[i]; candidate.hash == hash && candidate.samples > 0 && bytes.Equal(candidate.key, key) {
			return candidate
		}
	}
	return nil
}

func (s *sketch) admit(key []byte, database int) *slot {
	if s.buckets == nil {
		s.buckets = new([sketchBuckets][bucketSlots]slot)
	}
	hash := hashOf(key, database)
	bucket := &s.buckets[hash%sketchBuckets]
	s.turn++
	weakest := &bucket[s.turn%bucketSlots]
	for i := range bucket {
		if bucket[i].samples < weakest.samples {
			weakest = &bucket[i]
		}
	}
	*weakest = slot{hash: hash, key: append(weakest.key[:0], key...), database: database}
	return weakest
}

func (s *sketch) count(sample *Sample, shard int) {
	slot := s.find(sample.Key, sample.Database)
	if slot == nil {
		slot = s.admit(sample.Key, sample.Database)
	}
	slot.shard = shard
	slot.samples++
	if size := sample.Weight * float64(sample.Bytes); sample.Write {
		slot.writes, slot.writeBytes = slot.writes+sample.Weight, slot.writeBytes+size
	} else {
		slot.reads, slot.readBytes = slot.reads+sample.Weight, slot.readBytes+size
	}
	if slot.add(sample.Latency); sample.Latency > 0 {
		slot.fastest, slot.timed = min(cmp.Or(slot.fastest, sample.Latency), sample.Latency), slot.timed+1
	}
	slot.countClient(sample.Client, sample.Weight)
}

func (s *slot) countClient(name string, weight float64) {
	weakest := &s.clients[0]
	for i := range s.clients {
		switch client := &s.clients[i]; {
		case client.name == name:
			client.weight += weight
			return
		case client.weight < weakest.weight:
			weakest = client
		}
	}
	*weakest = clientCount{name, weight}
}

func (s *sketch) all() iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		for i := 0; s.buckets != nil && i < sketchBuckets*bucketSlots; i++ {
			if slot := &s.buckets[i/bucketSlots][i%bucketSlots]; slot.samples > 0 && !yield(slot) {
				return
			}
		}
	}
}

func (s *sketch) decay(factor float64) {
	for slot := range s.all() {
		if slot.samples *= factor; slot.samples < forgottenSamples {
			slot.samples = 0
		}
		slot.reads, slot.readBytes = slot.reads*factor, slot.readBytes*factor
		slot.writes, slot.writeBytes = slot.writes*factor, slot.writeBytes*factor
		slot.fade(factor)
		for i := range slot.clients {
			slot.clients[i].weight *= factor
		}
	}
}
