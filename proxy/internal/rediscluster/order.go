package rediscluster

import (
	"bytes"
	"hash/maphash"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pool"
)

// keySetBits is few enough to clear often. Keys that share a bit only cost a wait.
const keySetBits = 2048

type keySet [keySetBits / 64]uint64

var seed = maphash.MakeSeed()

// KeyOrder holds the keys of a client's unanswered commands that name several in one
// slot. While the slot migrates, a node may refuse such a command and run the next on
// one of its keys, so that one must wait. The zero value is empty.
type KeyOrder struct {
	sets *[2]keySet // the keys read and those written, made on first use
	used bool
}

func place(key []byte) (word int, bit uint64) {
	index := maphash.Bytes(seed, key) % keySetBits
	return int(index / 64), 1 << (index % 64)
}

// Add notes a key that shares a command with another of its slot.
func (o *KeyOrder) Add(key []byte, writes bool) {
	if o.sets == nil {
		o.sets = new([2]keySet)
	}
	set := &o.sets[0]
	if writes {
		set = &o.sets[1]
	}
	word, bit := place(key)
	set[word], o.used = set[word]|bit, true
}

// Admit reports whether a command may follow those that are unanswered, which idle says there are none of.
func (o *KeyOrder) Admit(p *pool.Pool, cmd *call.Call, idle bool) bool {
	if o.used && idle {
		*o.sets, o.used = [2]keySet{}, false
	}
	if !o.used && cmd.Spec.SingleKey() {
		return true
	}
	var first []byte
	several := false
	for each, key := range cmd.Keys() {
		if first == nil {
			first = key
		}
		if several = several || !bytes.Equal(key, first); o.used {
			if word, bit := place(key); o.sets[1][word]&bit != 0 || each.Writes() && o.sets[0][word]&bit != 0 {
				return false
			}
		}
	}
	// A fan-out adds the keys that turn out to share a slot.
	if several && cmd.Spec.Route != command.RouteFanOut && p.Home(first).IsCluster {
		writes := cmd.Writes()
		for _, key := range cmd.Keys() {
			o.Add(key, writes)
		}
	}
	return true
}
