package keyspace

import (
	"math"
	"math/rand/v2"
	"slices"
)

// Policy says which key to give up for memory.
type Policy uint8

// The policies. Volatile ones choose among the keys that have a deadline.
const (
	VolatileLRU Policy = iota
	VolatileLFU
	VolatileRandom
	VolatileTTL
	AllKeysLRU
	AllKeysLFU
	AllKeysRandom
	NoEviction
)

// PolicyNames returns the values of maxmemory-policy, indexed by Policy.
func PolicyNames() []string {
	return []string{
		"volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl",
		"allkeys-lru", "allkeys-lfu", "allkeys-random", "noeviction",
	}
}

// CountsFrequency reports whether entries record how often they are used,
// rather than when.
func (p Policy) CountsFrequency() bool { return p == VolatileLFU || p == AllKeysLFU }

func (p Policy) isVolatile() bool { return p <= VolatileTTL }

// Eviction holds the settings that choose a key to evict.
type Eviction struct {
	Policy Policy
	// Samples is how many keys are looked at for each one evicted.
	Samples int64
	// LogFactor slows the growth of a frequency counter.
	LogFactor int64
	// DecayMinutes is the idle time that costs a counter one; 0 is never.
	DecayMinutes int64
}

// maxCandidates bounds the samples remembered between evictions. Keeping the
// runners-up brings a few samples at a time close to a true ordering.
const maxCandidates = 16

// candidate names its entry by key, so that it keeps no deleted collection alive.
// If the entry's memory is reused the key turns into another, which is harmless.
type candidate struct {
	db       *DB
	key      []byte
	usage    uint32 // when sampled; a key used since is no candidate
	coldness int64
}

// Evict deletes one key as the policy says, and reports whether it found one.
func (k *Keyspace) Evict() bool {
	db, e := k.victim()
	if e == nil {
		return false
	}
	k.Stats.Evicted++
	db.drop(e, Evicted.Event("evicted"))
	return true
}

func (k *Keyspace) victim() (*DB, *Entry) {
	eligible := 0
	for index := range k.databases {
		eligible += k.DB(index).evictable()
	}
	switch policy := k.Eviction.Policy; {
	case policy == NoEviction || eligible == 0:
		return nil, nil
	case policy == VolatileTTL:
		return k.soonestToExpire()
	case policy == VolatileRandom || policy == AllKeysRandom:
		db := k.drawDB(eligible)
		return db, db.draw()
	}
	for {
		k.nominateFrom(k.drawDB(eligible))
		if db, e := k.coldestCandidate(); e != nil {
			return db, e
		}
	}
}

func (db *DB) evictable() int {
	if db.space.Eviction.Policy.isVolatile() {
		return db.Expiring()
	}
	return db.Len()
}

// drawDB chooses a database with the odds of its share of the eligible keys.
func (k *Keyspace) drawDB(eligible int) *DB {
	db, draw := k.DB(0), rand.IntN(eligible)
	for draw >= db.evictable() {
		draw -= db.evictable()
		db = k.DB(db.index + 1)
	}
	return db
}

func (db *DB) draw() *Entry {
	if db.space.Eviction.Policy.isVolatile() {
		return db.deadlines.at(rand.IntN(db.Expiring())).entry
	}
	return db.table.Random()
}

// nominateFrom samples a database. Its cost is all in cache misses, so it takes
// whole buckets, and works in passes that let the misses overlap.
func (k *Keyspace) nominateFrom(db *DB) {
	const usualSamples = 16
	entries, nominees := make([]*Entry, 0, usualSamples), make([]candidate, 0, usualSamples)
	if k.Eviction.Policy.isVolatile() {
		for range k.Eviction.Samples {
			entries = append(entries, db.draw())
		}
	} else {
		db.table.Scan(rand.Uint64(), int(k.Eviction.Samples), func(e *Entry) { entries = append(entries, e) })
	}
	for _, e := range entries {
		nominees = append(nominees, candidate{db: db, key: e.Key(), usage: e.usage})
	}
	for i, e := range entries {
		nominees[i].coldness = k.coldness(e)
		k.nominate(nominees[i])
	}
}

func (k *Keyspace) coldness(e *Entry) int64 {
	if k.Eviction.Policy.CountsFrequency() {
		return math.MaxUint8 - int64(k.Frequency(e))
	}
	// Minus the time of last use, unlike the idle time, does not go stale.
	return k.Idle(e).Milliseconds() - k.NowMillis/tickMillis*tickMillis
}

func (k *Keyspace) soonestToExpire() (soonest *DB, e *Entry) {
	for index := range k.databases {
		db := k.DB(index)
		if db.Expiring() > 0 && (e == nil || db.deadlines.at(0).deadline < soonest.Deadline(e)) {
			soonest, e = db, db.deadlines.at(0).entry
		}
	}
	return soonest, e
}

// nominate keeps the candidates sorted, coldest last.
func (k *Keyspace) nominate(nominee candidate) {
	place := 0
	for place < len(k.candidates) && k.candidates[place].coldness < nominee.coldness {
		place++
	}
	switch {
	case len(k.candidates) < maxCandidates:
		k.candidates = slices.Insert(k.candidates, place, nominee)
	case place > 0:
		copy(k.candidates, k.candidates[1:place])
		k.candidates[place-1] = nominee
	}
}

func (k *Keyspace) coldestCandidate() (*DB, *Entry) {
	for last := len(k.candidates) - 1; last >= 0; last-- {
		c := k.candidates[last]
		k.candidates = slices.Delete(k.candidates, last, last+1)
		e := c.db.table.Find(c.key)
		if e != nil && e.usage == c.usage && (e.timer != 0 || !k.Eviction.Policy.isVolatile()) {
			return c.db, e
		}
	}
	return nil, nil
}
