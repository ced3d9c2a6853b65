package router

import (
	"cmp"
	"fmt"
	"strconv"
	"unicode/utf8"
)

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
