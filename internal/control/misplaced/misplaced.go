// Package misplaced finds the keys that lie on a shard which does not own them, though
// no move put them there, and brings them to their owners. No client can read such a key,
// and it may be the only one of its name.
package misplaced

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/router"
)

const (
	maxExamples     = 3
	maxExampleBytes = 80
	maxShardsNamed  = 8
	maxScans        = 32
)

// Pool is where to look.
type Pool struct {
	Record state.Record
	// Databases is nil for all.
	Databases []int
	Server    func(shard string) transfer.Server
}

// Tally counts some of a shard's keys, and quotes the first few.
type Tally struct {
	Keys     int64    `json:"keys"`
	Examples []string `json:"examples,omitempty"`
}

// Add counts a key.
func (t *Tally) Add(database int, key []byte) {
	if t.Keys++; len(t.Examples) == maxExamples {
		return
	}
	example := fmt.Sprintf("%.*q", maxExampleBytes, key)
	if database != 0 {
		example += fmt.Sprint(" in database ", database)
	}
	t.Examples = append(t.Examples, example)
}

// Tallies are by shard, and leave out those with no such key.
type Tallies map[string]Tally

func (t Tallies) set(shard string, tally Tally) {
	if t[shard] = tally; tally.Keys == 0 {
		delete(t, shard)
	}
}

// Keys is their sum.
func (t Tallies) Keys() (keys int64) {
	for _, tally := range t {
		keys += tally.Keys
	}
	return keys
}

func (t Tallies) String() string {
	var parts []string
	for i, shard := range slices.Sorted(maps.Keys(t)) {
		if i == maxShardsNamed {
			parts = append(parts, fmt.Sprintf("more on %d other shards", len(t)-i))
			break
		}
		parts = append(parts, fmt.Sprintf("%d on shard %q (such as %s)", t[shard].Keys, shard, strings.Join(t[shard].Examples, ", ")))
	}
	return strings.Join(parts, ", ")
}

// Error is the finding of misplaced keys.
type Error struct{ Found Tallies }

func (e Error) Error() string {
	return fmt.Sprintf("some keys lie on a shard that does not own them, where clients cannot read them: %v; "+
		"`keyway rehome` brings them to their owners", e.Found)
}

// Test returns a function that tells which of a shard's keys are misplaced. A key that a
// route gives to another pool is not: it is never moved or deleted.
func Test(record state.Record, shard string) func(key []byte) bool {
	placement, isLeftover := record.Placement, record.Leftovers(shard)
	here, anywhere := slices.Index(placement.Shards(), shard), placement.Strategy() == router.Random
	return func(key []byte) bool {
		owner := placement.Shard(key)
		return owner >= 0 && owner != here && !anywhere && !isLeftover(key) && !fence.IsReserved(key)
	}
}

// Refuse scans some shards, and returns an [Error] if they hold misplaced keys, even if
// another of them cannot be scanned.
func (p Pool) Refuse(ctx context.Context, shards []string) error {
	tallies, found := make([]Tally, len(shards)), Tallies{}
	err := parallel.Try(shards, maxScans, func(index int, shard string) error {
		isMisplaced := Test(p.Record, shard)
		return transfer.Scan(ctx, p.Server(shard), p.Databases, func(database int, keys []resp.Value) error {
			for _, key := range keys {
				if isMisplaced(key.Text) {
					tallies[index].Add(database, key.Text)
				}
			}
			return nil
		})
	})
	for index, shard := range shards {
		found.set(shard, tallies[index])
	}
	if len(found) > 0 {
		return Error{found}
	}
	return err
}
