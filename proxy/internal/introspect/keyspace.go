package introspect

import (
	"fmt"
	"maps"
	"slices"

	"keyway/internal/redis/resp"
)

// countBesideCopies returns the clients' keys in the databases that may hold copies of hot keys.
func (r *poolReport) countBesideCopies() map[int]int64 {
	counts := map[int]int64{}
	for _, shard := range r.shards {
		for number := range resp.InfoDatabases(shard.fields) {
			if _, counted := counts[number]; !counted && r.pool.HoldsCopies(number) {
				counts[number] = r.task.Broadcast(r.pool.CountKeys(number)...).Sum()
			}
		}
	}
	return counts
}

// databaseOf returns the number by which clients know a shard's database, if it is theirs.
func (r *poolReport) databaseOf(onShard int) (number int, isTheirs bool) {
	only := r.pool.Config.Database
	return onShard - only, !r.pool.HasOneDatabase() || onShard == only
}

// databases returns those that hold clients' keys.
func (r *poolReport) databases() map[int]resp.Database {
	databases, totalTTL := map[int]resp.Database{}, map[int]int64{}
	for _, shard := range r.shards {
		for onShard, d := range resp.InfoDatabases(shard.fields) {
			if number, isTheirs := r.databaseOf(onShard); isTheirs {
				sum := databases[number]
				sum.Keys, sum.Expires = sum.Keys+d.Keys, sum.Expires+d.Expires
				totalTTL[number] += d.Expires * d.AverageTTLMillis
				sum.AverageTTLMillis = totalTTL[number] / max(sum.Expires, 1)
				databases[number] = sum
			}
		}
	}
	for number, keys := range r.countBesideCopies() {
		if d := databases[number]; keys < d.Keys { // Every copy has an expiry.
			d.Keys, d.Expires = keys, max(d.Expires-(d.Keys-keys), 0)
			d.AverageTTLMillis *= min(d.Expires, 1)
			databases[number] = d
		}
	}
	maps.DeleteFunc(databases, func(_ int, d resp.Database) bool { return d.Keys == 0 })
	return databases
}

func (r *poolReport) keyspace() {
	databases := r.databases()
	for _, number := range slices.Sorted(maps.Keys(databases)) {
		d := databases[number]
		r.Text(fmt.Sprint("db", number), fmt.Sprintf("keys=%d,expires=%d,avg_ttl=%d", d.Keys, d.Expires, d.AverageTTLMillis))
	}
}
