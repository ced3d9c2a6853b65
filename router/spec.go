package router

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"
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

// SpecError says which part of a [Spec] is wrong.
type SpecError struct {
	// Setting is spelled as in a config file, such as "routes[2].shard".
	Setting string
	Problem string
}

func (e *SpecError) Error() string { return e.Setting + ": " + e.Problem }

func invalid(setting, format string, args ...any) error {
	return &SpecError{Setting: setting, Problem: fmt.Sprintf(format, args...)}
}

func element(list string, index int, field string) string {
	return fmt.Sprintf("%s[%d].%s", list, index, field)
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

// validate checks a spec that has its defaults.
func (s Spec) validate() error {
	indexes := s.shardIndexes()
	return cmp.Or(s.validateStrategy(), s.validateShards(indexes), s.validateRanges(indexes), s.validateRoutes(indexes))
}

func (s Spec) validateStrategy() error {
	countsPartitions := s.Strategy == Modulo || s.Strategy == Jump
	switch {
	case s.Twemproxy && s.Strategy != Ketama && s.Strategy != Modula && s.Strategy != Random:
		return invalid("strategy", "twemproxy has no %s; use ketama, modula or random", s.Strategy)
	case !s.Twemproxy && s.Strategy > Modula:
		return invalid("strategy", "%s is not one of slot, modulo, jump, ketama, range, modula", s.Strategy)
	case s.Hash > Jenkins:
		return invalid("hash", "%s is not a hash function", s.Hash)
	case s.Strategy == Slot && s.Hash != CRC16:
		return invalid("hash", "the slot strategy always uses crc16; remove this, or use modulo, jump or ketama")
	case s.Strategy == Range && s.Hash != 0:
		return invalid("hash", "the range strategy uses no hash; remove this")
	case s.HashTag != "" && len(s.HashTag) != 2 && (s.HashTag != NoHashTag || s.Twemproxy):
		return invalid("hash_tag", `%q is not two bytes, such as "{}"`, s.HashTag)
	case s.NumericID && s.Strategy != Modulo && s.Strategy != Range:
		return invalid("numeric_id", "applies to the modulo and range strategies, not to %s", s.Strategy)
	case s.Strategy == Slot && s.Partitions != slotCount:
		return invalid("partitions", "the slot strategy always has %d; remove this, or use modulo or jump", slotCount)
	case s.Strategy != Slot && !countsPartitions && s.Partitions != 0:
		return invalid("partitions", "applies to the modulo and jump strategies, not to %s", s.Strategy)
	case countsPartitions && (s.Partitions < len(s.Shards) || s.Partitions > maxPartitions):
		return invalid("partitions", "%d is not between the number of shards (%d) and %d", s.Partitions, len(s.Shards), maxPartitions)
	}
	return nil
}

func (s Spec) validateShards(indexes map[string]int) error {
	if len(s.Shards) == 0 || len(s.Shards) > maxShards {
		return invalid("shards", "there are %d; a pool takes 1 to %d", len(s.Shards), maxShards)
	}
	for i, shard := range s.Shards {
		switch {
		case shard.Name == "" || !utf8.ValidString(shard.Name):
			return invalid(element("shards", i, "name"), "a shard needs a name, in UTF-8")
		case indexes[shard.Name] != i:
			return invalid(element("shards", i, "name"), "%q is used twice; each shard needs its own name", shard.Name)
		case shard.Weight < 1 || shard.Weight > maxWeight:
			return invalid(element("shards", i, "weight"), "%d is not between 1 and %d", shard.Weight, maxWeight)
		case s.Strategy == Range && shard.Weight != 1:
			return invalid(element("shards", i, "weight"), "the ranges decide each shard's share; remove this")
		}
	}
	if total := s.totalWeight(); s.Strategy == Modula && total > maxPartitions {
		return invalid("shards", "the weights add up to %d; modula takes at most %d", total, maxPartitions)
	}
	return nil
}

func (s Spec) validateRanges(indexes map[string]int) error {
	switch {
	case s.Strategy != Range && len(s.Ranges) > 0:
		return invalid("ranges", "applies to the range strategy, not to %s", s.Strategy)
	case s.Strategy == Range && (len(s.Ranges) == 0 || len(s.Ranges) > maxPartitions):
		return invalid("ranges", "there are %d; the range strategy takes 1 to %d, each with from and shard", len(s.Ranges), maxPartitions)
	}
	lowest, compare := "", cmp.Compare[string]
	if s.NumericID {
		lowest, compare = "0", compareLengthFirst
	}
	for i, interval := range s.Ranges {
		_, known := indexes[interval.Shard]
		_, notNumeric := strconv.ParseUint(interval.From, 10, 64)
		switch {
		case !known:
			return s.unknownShard(element("ranges", i, "shard"), interval.Shard)
		case s.NumericID && notNumeric != nil:
			return invalid(element("ranges", i, "from"), "%q is not a whole number from 0 to 2^64-1, which numeric_id needs", interval.From)
		case i == 0 && interval.From != lowest:
			return invalid(element("ranges", i, "from"), "keys below %q would have no shard; leave from out of the first range", interval.From)
		case i > 0 && compare(s.Ranges[i-1].From, interval.From) >= 0:
			return invalid(element("ranges", i, "from"), "%q does not come after %q; list ranges in ascending order (of bytes, unless numeric_id is set)",
				interval.From, s.Ranges[i-1].From)
		}
	}
	return nil
}

func (s Spec) validateRoutes(indexes map[string]int) error {
	if len(s.Routes) > maxRoutes {
		return invalid("routes", "there are %d; a pool takes at most %d", len(s.Routes), maxRoutes)
	}
	seen := make(map[string]bool, len(s.Routes))
	for i, route := range s.Routes {
		_, known := indexes[route.Shard]
		switch {
		case route.Prefix == "":
			return invalid(element("routes", i, "prefix"), "a route needs a prefix of at least one byte")
		case seen[route.Prefix]:
			return invalid(element("routes", i, "prefix"), "%q is routed twice; keep one of the routes", route.Prefix)
		case (route.Shard == "") == (route.Pool == ""):
			return invalid(element("routes", i, "shard"), "a route needs either a shard or a pool, and not both")
		case route.Shard != "" && !known:
			return s.unknownShard(element("routes", i, "shard"), route.Shard)
		}
		seen[route.Prefix] = true
	}
	return nil
}

func (s Spec) unknownShard(setting, name string) error {
	return invalid(setting, "there is no shard %q; the shards are %q", name, s.shardNames())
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
