package hotkey

import (
	"cmp"
	"slices"
	"time"
)

const (
	maxBigKeys = 64
	// bigKeyMemory is how long a key stays listed without being seen big again.
	bigKeyMemory = time.Hour
)

// BigKey is a key with a large value or many members.
type BigKey struct {
	ID
	// Bytes is the largest request and reply that passed, or in a scan the key's memory.
	Bytes int `json:"bytes"`
	// Members is zero if it is not known.
	Members int       `json:"members,omitempty"`
	Seen    time.Time `json:"seen,omitzero"`
}

// bulk ranks keys that are big in either way.
func (k BigKey) bulk() int { return max(k.Bytes, k.Members) }

// BiggestFirst orders big keys.
func BiggestFirst(a, b BigKey) int {
	return cmp.Or(cmp.Compare(b.bulk(), a.bulk()), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Database, b.Database))
}

type bigKeys struct {
	keys  []BigKey
	swept time.Time
}

func (b *bigKeys) note(sample *Sample, now time.Time) {
	if now != b.swept {
		b.keys, b.swept = slices.DeleteFunc(b.keys, func(k BigKey) bool { return now.Sub(k.Seen) > bigKeyMemory }), now
	}
	noted, smallest := BigKey{Bytes: sample.Bytes, Members: sample.Members, Seen: now}, 0
	for i := range b.keys {
		key := &b.keys[i]
		if string(key.Name) == string(sample.Key) && key.Database == sample.Database {
			key.Bytes, key.Members, key.Seen = max(key.Bytes, noted.Bytes), cmp.Or(noted.Members, key.Members), now
			return
		}
		if key.bulk() < b.keys[smallest].bulk() {
			smallest = i
		}
	}
	if len(b.keys) == maxBigKeys {
		if noted.bulk() <= b.keys[smallest].bulk() {
			return
		}
		b.keys = slices.Delete(b.keys, smallest, smallest+1)
	}
	noted.ID = ID{Name(sample.Key), sample.Database}
	b.keys = append(b.keys, noted)
}

func (b *bigKeys) sorted() []BigKey { return slices.SortedFunc(slices.Values(b.keys), BiggestFirst) }
