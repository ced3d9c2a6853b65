package router

import (
	"cmp"
	"math"
	"slices"
	"strconv"
)

const (
	slotCount         = 16384
	defaultPartitions = 1024
	defaultHashTag    = "{}"

	maxPartitions = 1 << 20
	maxShards     = 4096 // Keeps a ketama ring within maxPartitions.
	maxRoutes     = 1024
	maxWeight     = math.MaxInt32
)

// NoHashTag is the [Spec.HashTag] of a pool in which the whole key always decides.
const NoHashTag = "none"

// Spec describes a first placement. Only Shards is required.
type Spec struct {
	Strategy Strategy
	// Hash defaults to XXHash for Modulo and Jump, and to FNV1a64 for Ketama and
	// Modula. Slot always uses CRC16, and Range uses none.
	Hash Hash
	// HashTag is the two bytes that enclose the deciding part of a key, or NoHashTag.
	// It defaults to "{}", or under Twemproxy to no tag.
	HashTag string
	// Partitions is for Modulo and Jump, and defaults to 1024.
	Partitions int
	// NumericID makes Modulo and Range use the first run of digits in the key or its
	// tag. Modulo hashes a key without digits, and Range puts it in the first interval.
	NumericID bool
	Shards    []Shard
	// Ranges are the intervals of Range, in ascending order.
	Ranges []Interval
	// Routes take precedence over the strategy. The longest matching prefix wins.
	Routes []Route
	// Twemproxy selects twemproxy's rules, under which the shard list is the only
	// truth. Its strategies are Ketama, Modula and Random.
	Twemproxy bool
}

// Shard is an owner of partitions.
type Shard struct {
	Name string
	// Weight is the shard's relative share of the partitions. It defaults to 1.
	Weight int
}

// Interval gives a shard the keys from From up to the next interval's From.
type Interval struct {
	// From is inclusive, and decimal under NumericID. It is empty in the first interval.
	From  string
	Shard string
}

// Route pins the keys that start with Prefix to either a shard or another pool.
type Route struct {
	Prefix string
	Shard  string
	Pool   string
}

func (s Spec) clone() Spec {
	s.Shards = slices.Clone(s.Shards)
	s.Ranges, s.Routes = append([]Interval(nil), s.Ranges...), append([]Route(nil), s.Routes...) // Nil if empty.
	return s
}

// withDefaults returns a copy in which specs that mean the same are spelled the same.
func (s Spec) withDefaults() Spec {
	s = s.clone()
	switch s.Strategy {
	case Slot:
		s.Hash, s.Partitions = cmp.Or(s.Hash, CRC16), cmp.Or(s.Partitions, slotCount)
	case Modulo, Jump:
		s.Hash, s.Partitions = cmp.Or(s.Hash, XXHash), cmp.Or(s.Partitions, defaultPartitions)
	case Ketama, Modula, Random:
		s.Hash = cmp.Or(s.Hash, FNV1a64)
	}
	if !s.Twemproxy {
		s.HashTag = cmp.Or(s.HashTag, defaultHashTag)
	}
	for i := range s.Shards {
		s.Shards[i].Weight = cmp.Or(s.Shards[i].Weight, 1)
	}
	for i, interval := range s.Ranges {
		if id, err := strconv.ParseUint(cmp.Or(interval.From, "0"), 10, 64); s.NumericID && err == nil {
			s.Ranges[i].From = strconv.FormatUint(id, 10)
		}
	}
	return s
}

// tag returns the hash tag's two bytes, or nothing if there is no tag.
func (s Spec) tag() string {
	if s.HashTag == NoHashTag {
		return ""
	}
	return s.HashTag
}

func (s Spec) shardIndexes() map[string]int {
	indexes := make(map[string]int, len(s.Shards))
	for i, shard := range slices.Backward(s.Shards) {
		indexes[shard.Name] = i
	}
	return indexes
}

func (s Spec) totalWeight() (total int64) {
	for _, shard := range s.Shards {
		total += int64(shard.Weight)
	}
	return total
}

func (s Spec) shardNames() []string {
	names := make([]string, len(s.Shards))
	for i, shard := range s.Shards {
		names[i] = shard.Name
	}
	return names
}

// compareLengthFirst is twemproxy's order of names. It is also the numeric order of
// decimals without leading zeros.
func compareLengthFirst(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}
