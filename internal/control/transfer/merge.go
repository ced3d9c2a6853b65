package transfer

import "hash/maphash"

// Under [Plan.Merge] a target's key may be its own, or a copy that its clients have
// changed since. A write replayed on that would give a value that neither side ever
// had. So every write makes its keys dirty, and a key that the source lacks is deleted
// only if the transfer has brought it.

// keySet holds hashes, since it may have every key of a source.
type keySet struct {
	seed   maphash.Seed
	hashes map[uint64]struct{}
}

func newKeySet() keySet { return keySet{maphash.MakeSeed(), map[uint64]struct{}{}} }

func (s keySet) add(key keyID) { s.hashes[maphash.Comparable(s.seed, key)] = struct{}{} }

// remove reports whether the set had the key.
func (s keySet) remove(key keyID) bool {
	hash := maphash.Comparable(s.seed, key)
	_, had := s.hashes[hash]
	delete(s.hashes, hash)
	return had
}
