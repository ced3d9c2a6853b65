package introspect

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"keyway/internal/base/version"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/stats"
	"keyway/proxy/internal/task"
)

// poolReport is what INFO is written from: the proxy's view of its clients, and
// the shards' of their data.
type poolReport struct {
	strings.Builder
	Server
	pool   *pool.Pool
	stats  stats.Pool
	shards []map[string]string // the INFO fields of those that answered
	usage  Usage
	// keysBesideCopies are the clients' keys in the databases that may hold copies of hot keys.
	keysBesideCopies map[int]int64
}

type infoSection struct {
	title       string
	needsShards bool
	write       func(*poolReport)
}

var infoSections = []infoSection{
	{"Server", false, (*poolReport).server},
	{"Clients", false, (*poolReport).clients},
	{"Memory", true, (*poolReport).memory},
	{"Persistence", true, (*poolReport).persistence},
	{"Stats", true, (*poolReport).traffic},
	{"Replication", false, func(r *poolReport) { r.WriteString("role:master\r\nconnected_slaves:0\r\n") }},
	{"CPU", true, (*poolReport).cpu},
	{"Keyway", true, (*poolReport).keyway},
	{"Commandstats", false, (*poolReport).commands},
	{"Cluster", false, func(r *poolReport) { r.WriteString("cluster_enabled:0\r\n") }},
	{"Keyspace", true, (*poolReport).keyspace},
}

// Info is INFO.
func (s Server) Info(t *task.Task, cmd *call.Call) outcome.Reply {
	asked := map[string]bool{"default": len(cmd.Args) == 1}
	for _, name := range cmd.Words()[1:] {
		asked[strings.ToLower(name)] = true
	}
	sections := slices.DeleteFunc(slices.Clone(infoSections), func(s infoSection) bool {
		byDefault := asked["default"] && s.title != "Commandstats"
		return !byDefault && !asked["all"] && !asked["everything"] && !asked[strings.ToLower(s.title)]
	})

	r := &poolReport{Server: s, pool: t.Pool()}
	if slices.ContainsFunc(sections, func(s infoSection) bool { return s.needsShards }) {
		for _, reply := range t.Broadcast("INFO") {
			if reply.Succeeded() {
				r.shards = append(r.shards, r.pool.Baseline.OfShard(reply.String()))
			}
		}
	}
	r.countBesideCopies(t)
	r.stats, r.usage = s.Collect(t)
	r.pool.Baseline.Deduct(&r.stats)
	for i, section := range sections {
		if i > 0 {
			r.WriteString("\r\n")
		}
		r.WriteString("# " + section.title + "\r\n")
		section.write(r)
	}
	return outcome.Of(resp.AppendVerbatim(nil, t.State().Protocol, r.String()))
}

func (r *poolReport) text(name, value string) { r.WriteString(name + ":" + value + "\r\n") }

func (r *poolReport) number(name string, value int64) { r.text(name, strconv.FormatInt(value, 10)) }

// column returns a field's value on each shard.
func (r *poolReport) column(name string) (values []string) {
	for _, fields := range r.shards {
		values = append(values, fields[name])
	}
	return values
}

func (r *poolReport) total(name string) (total float64) {
	for _, text := range r.column(name) {
		value, _ := strconv.ParseFloat(text, 64)
		total += value
	}
	return total
}

func (r *poolReport) sums(names ...string) {
	for _, name := range names {
		r.number(name, int64(r.total(name)))
	}
}

// worst reports a field as usual unless some shard says otherwise.
func (r *poolReport) worst(name, usual string) {
	values := slices.DeleteFunc(r.column(name), func(value string) bool { return value == usual })
	r.text(name, cmp.Or(append(values, usual)...))
}

func (r *poolReport) server() {
	uptime := time.Since(r.pool.Process.Started)
	r.text("redis_version", command.RedisVersion)
	r.text("redis_mode", "standalone")
	r.text("os", runtime.GOOS+" "+runtime.GOARCH)
	r.number("arch_bits", strconv.IntSize)
	r.number("process_id", int64(os.Getpid()))
	r.text("run_id", r.RunID)
	r.text("tcp_port", r.ownSettings(r.pool)["port"])
	r.number("server_time_usec", r.pool.Loop.Now().UnixMicro())
	r.number("uptime_in_seconds", int64(uptime.Seconds()))
	r.number("uptime_in_days", int64(uptime.Hours()/24))
}

func (r *poolReport) clients() {
	r.number("connected_clients", r.stats.Clients)
	if limit := r.pool.Config.MaxClients; limit > 0 {
		r.number("maxclients", int64(limit))
	}
	r.number("blocked_clients", int64(r.usage.Blocked))
	r.number("tracking_clients", int64(r.usage.Tracking))
}

func (r *poolReport) memory() {
	bytes := func(name string, value int64) {
		r.number(name, value)
		r.text(name+"_human", resp.HumanBytes(value))
	}
	for _, name := range []string{"used_memory", "used_memory_rss", "used_memory_peak"} {
		bytes(name, int64(r.total(name)))
	}
	bytes("maxmemory", totalLimit(r.column("maxmemory")))
	r.worst("maxmemory_policy", "noeviction") // Queues check that no shard evicts.
	r.text("mem_fragmentation_ratio", fmt.Sprintf("%.2f", r.total("used_memory_rss")/max(r.total("used_memory"), 1)))
}

func (r *poolReport) persistence() {
	r.text("loading", "0") // A shard that loads fails its own keys; clients must not wait for it.
	r.sums("rdb_changes_since_last_save")
	r.worst("rdb_bgsave_in_progress", "0")
	r.text("rdb_last_save_time", cmp.Or(slices.Min(append(r.column("rdb_last_save_time"), strconv.FormatInt(time.Now().Unix(), 10))), "0"))
	r.worst("rdb_last_bgsave_status", "ok")
	r.number("aof_enabled", int64(r.total("aof_enabled"))/int64(max(len(r.shards), 1)))
	r.worst("aof_rewrite_in_progress", "0")
	r.worst("aof_last_write_status", "ok")
}

func (r *poolReport) traffic() {
	var all stats.Traffic
	for _, traffic := range r.stats.Commands {
		all.Add(&traffic)
	}
	r.number("total_connections_received", int64(r.stats.Accepted))
	r.number("total_commands_processed", int64(all.Requests))
	r.sums("instantaneous_ops_per_sec")
	r.number("total_net_input_bytes", int64(all.RequestBytes))
	r.number("total_net_output_bytes", int64(all.ReplyBytes))
	r.number("rejected_connections", int64(r.stats.Rejected))
	r.sums("expired_keys", "evicted_keys", "keyspace_hits", "keyspace_misses")
	r.number("pubsub_channels", int64(r.Audience.Topics(pubsub.Channel)))
	r.number("pubsub_patterns", int64(r.Audience.Topics(pubsub.Pattern)))
	r.number("pubsubshard_channels", int64(r.Audience.Topics(pubsub.ShardChannel)))
	r.number("total_error_replies", int64(all.Errors))
}

func (r *poolReport) cpu() {
	for _, name := range []string{"used_cpu_sys", "used_cpu_user"} {
		r.text(name, fmt.Sprintf("%.6f", r.total(name)))
	}
}

func (r *poolReport) keyway() {
	r.text("keyway_version", version.String())
	r.number("keyway_epoch", int64(r.stats.Epoch))
	r.number("keyway_shards", int64(len(r.stats.Shards)))
	r.number("keyway_shards_answering", int64(len(r.shards)))
}

func (r *poolReport) commands() {
	for _, name := range slices.Sorted(maps.Keys(r.stats.Commands)) {
		traffic := r.stats.Commands[name]
		spent := traffic.LatencySum.Microseconds()
		fmt.Fprintf(r, "cmdstat_%s:calls=%d,usec=%d,usec_per_call=%.2f,rejected_calls=0,failed_calls=%d\r\n",
			name, traffic.Requests, spent, float64(spent)/float64(traffic.Requests), traffic.Errors)
	}
}

func (r *poolReport) countBesideCopies(t *task.Task) {
	r.keysBesideCopies = map[int]int64{}
	for _, fields := range r.shards {
		for number := range resp.InfoDatabases(fields) {
			if _, counted := r.keysBesideCopies[number]; !counted && r.pool.HoldsCopies(number) {
				r.keysBesideCopies[number] = t.Broadcast(r.pool.CountKeys(number)...).Sum()
			}
		}
	}
}

func (r *poolReport) keyspace() {
	type database struct{ keys, expires, totalTTL int64 }
	databases, only := map[int]database{}, r.pool.Config.Database
	for _, fields := range r.shards {
		for number, d := range resp.InfoDatabases(fields) {
			if !r.pool.HasOneDatabase() || number == only {
				sum := databases[number-only]
				databases[number-only] = database{sum.keys + d.Keys, sum.expires + d.Expires, sum.totalTTL + d.Expires*d.AverageTTLMillis}
			}
		}
	}
	for _, number := range slices.Sorted(maps.Keys(databases)) {
		d := databases[number]
		averageTTL := d.totalTTL / max(d.expires, 1)
		if keys, counted := r.keysBesideCopies[number]; counted && keys < d.keys { // Every copy has an expiry.
			d.keys, d.expires = keys, max(d.expires-(d.keys-keys), 0)
			averageTTL *= min(d.expires, 1)
		}
		if d.keys > 0 {
			fmt.Fprintf(r, "db%d:keys=%d,expires=%d,avg_ttl=%d\r\n", number, d.keys, d.expires, averageTTL)
		}
	}
}
