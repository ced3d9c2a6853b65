package command

import (
	"iter"
	"slices"

	"keyway/internal/redis/resp"
)

// Access says what a command does with a key, in the terms of Redis's key
// specifications.
type Access uint16

const (
	accessReadOnly Access = 1 << iota
	accessReadWrite
	accessOverwrite
	accessRemove
	accessReveal
	accessUpdate
	accessInsert
	accessDelete
	notKey
	// These two only describe a key specification.
	incomplete
	variableFlags

	inspects   = accessReadOnly
	reads      = accessReadOnly | accessReveal
	refreshes  = accessReadWrite | accessReveal
	updates    = accessReadWrite | accessReveal | accessUpdate
	merges     = accessReadWrite | accessReveal | accessInsert
	pops       = accessReadWrite | accessReveal | accessDelete
	sets       = accessReadWrite | accessUpdate
	inserts    = accessReadWrite | accessInsert
	trims      = accessReadWrite | accessDelete
	overwrites = accessOverwrite | accessUpdate
	creates    = accessOverwrite | accessInsert
	removes    = accessRemove | accessDelete
)

var accessNames = []string{"RO", "RW", "OW", "RM", "access", "update", "insert", "delete", "not_key", "incomplete", "variable_flags"}

func (a Access) names() []string { return bitNames(uint32(a), accessNames) }

// Writes reports whether the key may change.
func (a Access) Writes() bool { return a&accessReadOnly == 0 }

// Replaces reports whether the key's old value plays no part in the result.
func (a Access) Replaces() bool { return a&accessOverwrite != 0 }

// keySearch is a way to find keys among arguments.
type keySearch uint8

const (
	// searchSpan takes every step-th argument from first to last.
	searchSpan keySearch = iota
	// searchCounted reads the number of keys at first; they follow it.
	searchCounted
	// The others walk a command's options, since an option's value may spell a keyword.
	searchStreams
	searchSortStore
	searchGeoStore
	searchMigrate
	// searchPatterns stands for keys that the arguments do not spell out.
	searchPatterns
)

// keySpec places one run of keys.
type keySpec struct {
	search            keySearch
	first, last, step int
	access            Access
}

func at(index int, access Access) []keySpec { return span(index, index, 1, access) }

func span(first, last, step int, access Access) []keySpec {
	return []keySpec{{searchSpan, first, last, step, access}}
}

func counted(index, step int, access Access) []keySpec {
	return []keySpec{{search: searchCounted, first: index, step: step, access: access}}
}

func streams(access Access) []keySpec { return []keySpec{{search: searchStreams, access: access}} }

func geoStore(firstOption int) []keySpec {
	return []keySpec{{search: searchGeoStore, first: firstOption, access: overwrites}}
}

func channels(last int) []keySpec { return span(1, last, 1, notKey) }

func all(runs ...[]keySpec) []keySpec { return slices.Concat(runs...) }

var (
	sortStore    = []keySpec{{search: searchSortStore, access: overwrites}}
	sortPatterns = []keySpec{{search: searchPatterns, access: reads}}
	migrated     = []keySpec{{searchMigrate, migrateKeyIndex, migrateKeyIndex, 1, pops}}
)

// KeyIndexes appends the positions of the keys in args. Where arguments are
// malformed it may find no keys: the command will fail without touching any.
func (s *Spec) KeyIndexes(dst []int, args [][]byte) []int {
	for i := range s.keys {
		first, last, step := s.keys[i].locate(args)
		for index := first; index <= last; index += step {
			dst = append(dst, index)
		}
	}
	return dst
}

// KeyCountIndex returns the position of the argument that counts the keys, or 0 if there is none.
func (s *Spec) KeyCountIndex() int {
	if index := slices.IndexFunc(s.keys, func(k keySpec) bool { return k.search == searchCounted }); index >= 0 {
		return s.keys[index].first
	}
	return 0
}

// Keys yields the position of each key with what may be done to it.
func (s *Spec) Keys(args [][]byte) iter.Seq2[int, Access] {
	return func(yield func(int, Access) bool) {
		for i := range s.keys {
			first, last, step := s.keys[i].locate(args)
			for index := first; index <= last; index += step {
				if !yield(index, s.keys[i].access) {
					return
				}
			}
		}
	}
}

// locate returns the run's positions, with last below first if it is empty.
func (k *keySpec) locate(args [][]byte) (first, last, step int) {
	switch {
	case k.access == notKey:
	case k.search == searchSpan && k.last < 0:
		return k.first, len(args) + k.last, k.step
	case k.search == searchSpan:
		return k.first, min(k.last, len(args)-1), k.step
	case k.search == searchCounted && k.first < len(args):
		count, ok := resp.ParseInt(args[k.first])
		if ok && count > 0 && count <= int64((len(args)-k.first-1)/k.step) {
			return k.first + 1, k.first + int(count)*k.step, k.step
		}
	case k.search == searchStreams:
		first := StreamOptions(args).Streams + 1
		if rest := len(args) - first; first > 1 && rest%2 == 0 {
			return first, first + rest/2 - 1, 1
		}
	case k.search == searchSortStore:
		if index := sortStoreIndex(args); index > 0 {
			return index, index, 1
		}
	case k.search == searchGeoStore:
		if index := geoStoreIndex(args, k.first); index > 0 {
			return index, index, 1
		}
	case k.search == searchMigrate:
		first, last = migrateKeys(args)
		return first, last, 1
	}
	return 1, 0, 1
}
