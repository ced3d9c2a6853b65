package stats

import (
	"reflect"
	"strconv"
	"sync/atomic"

	"keyway/internal/redis/resp"
)

// Baseline is what the counters stood at when CONFIG RESETSTAT last ran, which INFO then takes off.
//
// No counter is really reset, in the proxy or on a shard. Prometheus's must only rise, and both a move
// and the recovery of a script read evicted_keys to learn whether a shard may have lost a key.
type Baseline struct{ reading atomic.Pointer[reading] }

type reading struct {
	pool   Pool
	shards map[string]resp.Info // by run_id, since a new process counts from zero
}

// shardCounters are the fields of a shard's INFO that only rise, and that Redis resets.
var shardCounters = []string{
	"keyspace_hits", "keyspace_misses", "evicted_keys", "total_eviction_exceeded_time", "lazyfreed_objects",
	"expired_keys", "expired_subkeys", "expired_time_cap_reached_count", "expire_cycle_cpu_milliseconds",
	"active_defrag_hits", "active_defrag_misses", "active_defrag_key_hits", "active_defrag_key_misses", "total_active_defrag_time",
	"total_forks", "rdb_saves", "aof_rewrites", "aof_delayed_fsync", "dump_payload_sanitizations", "unexpected_error_replies",
	"sync_full", "sync_partial_ok", "sync_partial_err", "total_net_repl_input_bytes", "total_net_repl_output_bytes",
	"total_reads_processed", "total_writes_processed", "io_threaded_reads_processed", "io_threaded_writes_processed",
	"reply_buffer_shrinks", "reply_buffer_expands", "eventloop_cycles", "eventloop_duration_sum", "eventloop_duration_cmd_sum",
}

// Set makes the present counts the new zero. It keeps its arguments.
func (b *Baseline) Set(pool Pool, shards []resp.Info) {
	next := &reading{pool, map[string]resp.Info{}}
	for _, fields := range shards {
		next.shards[fields["run_id"]] = fields
	}
	b.reading.Store(next)
}

// Deduct takes the baseline off the counters of the pool's clients, and drops the commands that none has sent since.
func (b *Baseline) Deduct(pool *Pool) {
	base := b.reading.Load()
	if base == nil {
		return
	}
	deductCounters(pool, &base.pool)
	for name, before := range base.pool.Commands {
		traffic := pool.Commands[name]
		deductCounters(&traffic, &before)
		traffic.LatencySum = max(traffic.LatencySum-before.LatencySum, 0)
		for i, count := range before.Latency {
			traffic.Latency[i] -= min(count, traffic.Latency[i])
		}
		if pool.Commands[name] = traffic; traffic.Requests == 0 {
			delete(pool.Commands, name)
		}
	}
}

// OfShard parses a shard's reply to INFO, and takes the baseline off its counters.
func (b *Baseline) OfShard(text string) resp.Info {
	fields := resp.InfoFields(text)
	if base := b.reading.Load(); base != nil {
		before := base.shards[fields["run_id"]]
		for _, name := range shardCounters {
			// One that has fallen has been reset on the shard itself.
			if rise := fields.Number(name) - before.Number(name); rise >= 0 && fields[name] != "" {
				fields[name] = strconv.FormatInt(rise, 10)
			}
		}
	}
	return fields
}

// deductCounters undoes [addCounters]. It stops at zero, since the total may have been read before the baseline.
func deductCounters[T any](total, part *T) {
	from, taken := reflect.ValueOf(total).Elem(), reflect.ValueOf(part).Elem()
	for i := range from.NumField() {
		if field := from.Field(i); field.Kind() == reflect.Uint64 {
			field.SetUint(field.Uint() - min(taken.Field(i).Uint(), field.Uint()))
		}
	}
}
