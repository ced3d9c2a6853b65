package claim_test

import (
	"iter"
	"slices"

	"keyway/proxy/internal/claim"
)

const (
	shardCount, keyCount = 3, 6
	allKeys              = keySet(1<<keyCount - 1)
)

// keySet has a bit for each key. Key k is on shard k % shardCount.
type keySet uint8

func keysOn(shard int) keySet { return (1 | 1<<shardCount) << shard }

func (s keySet) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for key := range keyCount {
			if s>>key&1 != 0 && !yield(key) {
				return
			}
		}
	}
}

func (s keySet) shards() iter.Seq[int] { return ((s | s>>shardCount) & (1<<shardCount - 1)).all() }

func (s keySet) claim(readOnly bool) *claim.Keys {
	keys := claim.Keys{ReadOnly: readOnly, Shards: shardNames(s)}
	if s == allKeys {
		keys.Scope = claim.WholePool
	}
	for key := range s.all() {
		keys.Hashes = append(keys.Hashes, claim.HashOf([]byte{byte(key)}))
	}
	return claim.Index(keys)
}

// history sees every access to a key, and says whether one Redis could have given it.
type history struct {
	transactions []*transaction
	// halfDone have been applied in part.
	halfDone []*transaction
	// writes counts those of each key.
	writes               [keyCount]int
	committed, recovered int
}

type transaction struct {
	id int
	// steps are the keys that each reads and then writes, and owed those that it has yet to write.
	steps, owed []keySet
	// read is the count of each key's writes that its latest plan rests on, and first and last are those of its own.
	read, first, last [keyCount]int
	begun, refused    bool
}

func union(sets []keySet) (all keySet) {
	for _, set := range sets {
		all |= set
	}
	return all
}

func (h *history) newTransaction(steps []keySet) *transaction {
	x := &transaction{id: len(h.transactions), steps: steps, owed: slices.Clone(steps)}
	h.transactions = append(h.transactions, x)
	return x
}

// touch returns the count of a key's writes. by is nil for a plain command.
func (h *history) touch(w *world, key int, by *transaction) int {
	for _, x := range h.halfDone {
		if x != by && union(x.owed)>>key&1 != 0 {
			w.failf("isolation: key %d is used while transaction %d has yet to write it", key, x.id)
		}
	}
	return h.writes[key]
}

func (h *history) apply(w *world, x *transaction, step int, keys keySet) {
	if x.refused {
		w.failf("atomicity: transaction %d is applied after it was refused", x.id)
	}
	if !x.begun {
		x.begun, h.halfDone = true, append(h.halfDone, x)
		h.committed++
	}
	if x.owed[step]&keys != keys {
		w.failf("a part of transaction %d is applied twice", x.id)
	}
	for key := range keys.all() {
		if h.touch(w, key, x) != x.read[key] {
			w.failf("isolation: key %d has changed since transaction %d read it", key, x.id)
		}
		h.writes[key]++
		if x.last[key] = h.writes[key]; x.first[key] == 0 {
			x.first[key] = x.last[key]
		}
	}
	if x.owed[step] &^= keys; union(x.owed) == 0 {
		h.halfDone = slices.DeleteFunc(h.halfDone, func(other *transaction) bool { return other == x })
	}
}

// checkRead takes the counts that one read of several keys has seen.
func (h *history) checkRead(w *world, keys keySet, seen [keyCount]int) {
	for _, x := range h.transactions {
		var saw, missed bool
		for key := range (keys & union(x.steps)).all() {
			saw = saw || x.first[key] > 0 && seen[key] >= x.first[key]
			missed = missed || seen[key] < x.last[key] || union(x.owed)>>key&1 != 0
		}
		if saw && missed {
			w.failf("isolation: a read has seen half of transaction %d", x.id)
		}
	}
}

func (h *history) checkWhole(w *world) {
	for _, x := range h.halfDone {
		w.failf("atomicity: transaction %d is left half done", x.id)
	}
}
