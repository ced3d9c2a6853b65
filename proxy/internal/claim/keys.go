package claim

import (
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// MaxListed is the most hashes that a claim lists. One with more takes the whole pool.
const MaxListed = 64 << 10

// Hash stands for a key in any database. Two keys with one hash only delay each other. It is never 0.
type Hash uint64

// HashOf returns a key's hash.
func HashOf(key []byte) Hash { return Hash(xxhash.Sum64(key)) | 1 }

// Group returns the hash that stands for all keys that have this one's name for their tag.
func (h Hash) Group() Hash { return h ^ 0x9e3779b97f4a7c14 }

// RightToWiden stands for no key. A script that may come upon further keys claims it too, so there is only one such at a time.
const RightToWiden Hash = 1

// Script says whether a claim is that of a script in a proxy, and how far that has come.
type Script uint8

// The states. From Killable on, the script has run for so long that others are told BUSY.
const (
	NoScript Script = iota
	Running
	Killable
	Unkillable
)

// Scope says what a claim is on.
type Scope uint8

// The scopes.
const (
	Listed Scope = iota
	WholePool
	// Recovery is the right to finish dead proxies' transactions. It covers no key.
	Recovery
)

// Keys are what a claim, or a command that waits for one, is about. They are immutable,
// so that all loops of a process share one copy.
type Keys struct {
	Scope Scope
	// ReadOnly keys are no rivals of others that are.
	ReadOnly bool
	// Shared is for a hot key that a proxy serves from copies. See [Node.Share].
	Shared bool
	// Widens is for keys that a script adds to a claim that it has. They go ahead of all that are not granted yet.
	Widens bool
	// Recovers is for those that are added to a [Recovery].
	Recovers bool
	Script   Script
	// IsFunction tells a script of FCALL from one of EVAL.
	IsFunction bool
	Hashes     []Hash
	// Shards own the listed keys. Only what has been sent to them must be drained.
	Shards []string

	table []Hash // open addressing, at most half full
}

// Index makes keys ready for use, once their fields are set.
func Index(k Keys) *Keys {
	if len(k.Hashes) > MaxListed {
		k.Scope = WholePool
	}
	if k.Scope != Listed {
		k.Hashes, k.Shards = nil, nil
	}
	k.table = make([]Hash, 2<<bits.Len(uint(len(k.Hashes))))
	for _, hash := range k.Hashes {
		*k.place(hash) = hash
	}
	return &k
}

// place is where a hash is in the table, or would be.
func (k *Keys) place(hash Hash) *Hash {
	for at := int(hash >> 40); ; at++ {
		if found := &k.table[at&(len(k.table)-1)]; *found == hash || *found == 0 {
			return found
		}
	}
}

// Covers reports whether a key is among them.
func (k *Keys) Covers(hash Hash) bool { return k.Scope == WholePool || *k.place(hash) != 0 }

// Reaches reports whether a shard may own some of them.
func (k *Keys) Reaches(shard string) bool {
	return k.Scope == WholePool || slices.Contains(k.Shards, shard)
}

// Rivals reports whether two claims must take turns.
func (k *Keys) Rivals(other *Keys) bool { return !k.Shared && !other.Shared && k.conflicts(other) }

func (k *Keys) conflicts(other *Keys) bool {
	switch {
	case k.Scope == Recovery || other.Scope == Recovery:
		return k.Scope == other.Scope
	case k.ReadOnly && other.ReadOnly:
		return false
	case k.Scope == WholePool || other.Scope == WholePool:
		return true
	case len(k.Hashes) > len(other.Hashes):
		k, other = other, k
	}
	return slices.ContainsFunc(k.Hashes, other.Covers)
}
