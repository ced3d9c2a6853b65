// Package router decides which shard owns a key. It does no I/O, so a client can use
// it to shard on its own side and agree with the proxy on every key.
//
//	key -> longest matching route ------------------------------> shard or pool
//	    -> hash tag -> numeric id -> strategy -> partition -> owner table -> shard
//
// The strategy is arithmetic and the owner table is data. A pool grows by changing
// entries of the table, so no key is rehashed.
//
// [Placement.AddShard], [Placement.Rebalance] and their like return the next placement,
// and [Compare] says what has to move to get there.
package router

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"sort"

	"github.com/dgryski/go-jump"

	"keyway/router/internal/keyhash"
)

const firstEpoch = 1

// owner is a shard's index.
type owner uint16

// Placement maps keys to shards. It is immutable, and so safe for concurrent use.
// Get one from [New] or by unmarshalling JSON.
type Placement struct {
	owners []owner    // By partition.
	blocks slotBlocks // Slot only.
	routes *routeTable
	spec   Spec
	ring   ring // Ketama only.
	epoch  uint64
}

// Location says where a key lives and why.
type Location struct {
	// Shard is the owner's name, or empty if the key belongs to another pool.
	Shard string
	// Pool is set only if a route sends the key to another pool.
	Pool string
	// Partition is -1 if a route decided.
	Partition int
	// Route is the prefix that matched, if any.
	Route string
	// Hashed is the part of the key that decided. It shares the key's memory.
	Hashed []byte
}

// New returns the first placement for spec, or a [*SpecError].
func New(spec Spec) (*Placement, error) {
	p, err := newUnowned(spec, firstEpoch)
	if err != nil {
		return nil, err
	}
	p.seed(nil)
	return p, nil
}

// newUnowned checks spec, and returns a placement whose owners have yet to be set.
func newUnowned(spec Spec, epoch uint64) (*Placement, error) {
	spec = spec.withDefaults()
	if err := spec.validate(); err != nil {
		return nil, err
	}
	return &Placement{spec: spec, routes: newRouteTable(spec), epoch: epoch}, nil
}

// Epoch numbers the placements of a pool, from 1.
func (p *Placement) Epoch() uint64 { return p.epoch }

// Strategy returns the rule that takes keys to partitions.
func (p *Placement) Strategy() Strategy { return p.spec.Strategy }

// Spec returns the placement's settings, with the defaults filled in.
func (p *Placement) Spec() Spec { return p.spec.clone() }

// Shards returns the shards' names in index order, which is that of the [Spec].
func (p *Placement) Shards() []string { return p.spec.shardNames() }

// Partitions returns the number of partitions.
func (p *Placement) Partitions() int { return len(p.owners) }

// Owner returns the index of the shard that owns a partition, which must be below [Placement.Partitions].
func (p *Placement) Owner(partition int) int { return int(p.owners[partition]) }

// PartitionCounts returns how many partitions each shard owns, by shard index.
func (p *Placement) PartitionCounts() []int {
	counts := make([]int, len(p.spec.Shards))
	for _, owner := range p.owners {
		counts[owner]++
	}
	return counts
}

// Shard returns the index of the key's shard, or a negative number if a route sends
// the key to another pool. It does not allocate.
func (p *Placement) Shard(key []byte) int {
	if p.routes != nil {
		if route := p.routes.match(key); route != nil {
			return route.shardIndex
		}
	}
	if p.spec.Strategy == Slot { // The default skips the dispatch.
		return int(p.slotOwner(slot(Tagged(key, p.spec.HashTag))))
	}
	return int(p.owners[p.partition(p.decidingPart(key))])
}

// Locate is [Placement.Shard] with its reasons. It does not allocate.
func (p *Placement) Locate(key []byte) Location {
	if route := p.routes.match(key); route != nil {
		return Location{Shard: route.Shard, Pool: route.Pool, Partition: -1, Route: route.Prefix, Hashed: key[:len(route.Prefix)]}
	}
	part := p.decidingPart(key)
	partition := p.partition(part)
	return Location{Shard: p.spec.Shards[p.owners[partition]].Name, Partition: partition, Hashed: part}
}

// Affinity returns the part of a key that all keys which stay with it have too: its route's prefix, its tag or id, or else all of it.
func (p *Placement) Affinity(key []byte) []byte {
	if route := p.routes.match(key); route != nil {
		return key[:len(route.Prefix)]
	}
	return p.decidingPart(key)
}

// Settles reports whether all keys that begin with a prefix stay together with it.
func (p *Placement) Settles(prefix []byte) bool {
	if slices.ContainsFunc(p.spec.Routes, func(r Route) bool { return len(r.Prefix) > len(prefix) && r.Prefix[:len(prefix)] == string(prefix) }) {
		return false
	}
	return p.routes.match(prefix) != nil || len(p.spec.Shards) == 1 || len(Tagged(prefix, p.spec.HashTag)) < len(prefix)
}

// Parts reports whether any two keys do not stay [Placement.Together] by Keyway's own rules.
func (p *Placement) Parts() bool {
	return !p.spec.Twemproxy && p.spec.Strategy != Random && (len(p.spec.Shards) > 1 || p.RoutesToPools())
}

// RoutesToPools reports whether some keys belong to another pool.
func (p *Placement) RoutesToPools() bool {
	return slices.ContainsFunc(p.spec.Routes, func(route Route) bool { return route.Pool != "" })
}

// Together reports whether two keys may share an atomic command. They may if no move
// could part them: they have the same tag, id or route, or the pool has one shard.
// Under twemproxy's rules it is enough that they share a shard now.
//
// It is false if either key belongs to another pool: ask that pool's placement.
func (p *Placement) Together(a, b []byte) bool {
	routeA, routeB := p.routes.match(a), p.routes.match(b)
	switch {
	case routeA != nil && routeA.Pool != "", routeB != nil && routeB.Pool != "":
		return false
	case len(p.spec.Shards) == 1, p.spec.Strategy == Random:
		return true
	case p.spec.Twemproxy:
		return p.Shard(a) == p.Shard(b)
	case routeA != nil || routeB != nil:
		return routeA == routeB
	default:
		return bytes.Equal(p.decidingPart(a), p.decidingPart(b))
	}
}

// Without returns the placement that twemproxy uses while the marked shards are
// ejected. ejected is by shard index, and indexes stay as they are.
//
// It returns p itself if every shard is ejected, or if p does not follow twemproxy's
// rules: ill health never remaps the keys of any other pool.
func (p *Placement) Without(ejected []bool) *Placement {
	if !p.spec.Twemproxy || len(members(p.spec.Shards, ejected)) == 0 {
		return p
	}
	reduced := &Placement{spec: p.spec, routes: p.routes, epoch: p.epoch}
	reduced.seed(ejected)
	return reduced
}

// decidingPart returns the bytes on which the key's partition depends.
func (p *Placement) decidingPart(key []byte) []byte {
	part := Tagged(key, p.spec.HashTag)
	if p.spec.NumericID {
		if id := numericID(part); len(id) > 0 {
			return id
		}
	}
	return part
}

// isID reports whether a deciding part is a numeric id. Any other has no digit.
func (p *Placement) isID(part []byte) bool {
	return p.spec.NumericID && len(part) > 0 && isDigit(part[0])
}

func (p *Placement) partition(part []byte) int {
	count := len(p.owners)
	switch p.spec.Strategy {
	case Slot:
		return slot(part)
	case Ketama:
		return p.ring.arc(uint32(p.spec.Hash.sum(part)))
	case Jump:
		return int(jump.Hash(p.spec.Hash.sum(part), count))
	case Range:
		return p.interval(part)
	case Random:
		return rand.IntN(count)
	default: // Modulo and Modula differ only in their owner tables.
		if p.isID(part) {
			return int(decimalRemainder(part, uint64(count)))
		}
		return int(p.spec.Hash.sum(part) % uint64(count))
	}
}

func slot(part []byte) int { return int(keyhash.XModem(part) % slotCount) }

// interval finds the last interval that starts at or before part.
func (p *Placement) interval(part []byte) int {
	numeric, later := p.isID(part), p.spec.Ranges[1:]
	if p.spec.NumericID && !numeric {
		return 0
	}
	return sort.Search(len(later), func(i int) bool {
		from := later[i].From
		if numeric && len(from) != len(part) {
			return len(from) > len(part)
		}
		return from > string(part)
	})
}
