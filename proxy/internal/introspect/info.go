package introspect

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"keyway/internal/base/descriptors"
	"keyway/internal/base/version"
	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/stats"
	"keyway/proxy/internal/task"
)

// poolReport is what INFO is written from: the proxy's view of its clients, and
// the shards' of their data and of their own work.
type poolReport struct {
	info.Report
	Server
	task   *task.Task
	pool   *pool.Pool
	stats  stats.Pool
	usage  Usage
	shards shardInfos
}

func (s Server) newReport(t *task.Task, needsShards bool) *poolReport {
	r := &poolReport{Server: s, task: t, pool: t.Pool()}
	if needsShards {
		r.shards = askShards(t, "INFO")
	}
	r.stats, r.usage = s.Collect(t)
	r.pool.Baseline.Deduct(&r.stats)
	return r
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
	{"Stats", true, (*poolReport).counts},
	{"Replication", true, (*poolReport).replication},
	{"CPU", true, (*poolReport).cpu},
	{"Keyway", true, (*poolReport).keyway},
	{"Modules", true, (*poolReport).modules},
	{"Commandstats", false, (*poolReport).commands},
	{"Errorstats", false, func(r *poolReport) { r.Errors(&r.usage.Errors) }},
	{"Latencystats", false, (*poolReport).latencies},
	{"Cluster", false, func(r *poolReport) { r.Count("cluster_enabled", 0) }},
	{"Keyspace", true, (*poolReport).keyspace},
}

// Info is INFO.
func (s Server) Info(t *task.Task, cmd *call.Call) outcome.Reply {
	sections := slices.DeleteFunc(slices.Clone(infoSections), func(s infoSection) bool { return !info.Wants(cmd.Args, s.title) })
	r := s.newReport(t, slices.ContainsFunc(sections, func(s infoSection) bool { return s.needsShards }))
	for _, section := range sections {
		r.Section(section.title)
		section.write(r)
	}
	return outcome.Of(resp.AppendVerbatim(nil, t.State().Protocol, r.String()))
}

// server names no config file, since tools would take it for a redis.conf.
func (r *poolReport) server() {
	process := info.Process{
		RunID: r.RunID, Now: r.pool.Loop.Now(), Uptime: time.Since(r.pool.Process.Started), Period: SamplePeriod,
		HasIOThreads: len(r.pool.Sides) > 1, Listeners: []info.Listener{{Address: r.Address, IsTLS: r.pool.Config.Security.TLS != nil}},
	}
	if tcp, isTCP := r.Address.(*net.TCPAddr); isTCP {
		process.Port = int64(tcp.Port)
	}
	r.Process(process)
}

func (r *poolReport) clients() {
	blocked := &r.usage.Blocked
	r.Number("connected_clients", r.stats.Clients)
	r.Count("cluster_connections", 0)
	r.Count("maxclients", cmp.Or(r.pool.Config.MaxClients, descriptors.Lasting.Most()))
	r.Count("client_recent_max_input_buffer", r.usage.MostInputBytes)
	r.Count("client_recent_max_output_buffer", r.usage.MostOutputBytes)
	r.Count("blocked_clients", blocked.Commands)
	r.Count("tracking_clients", r.usage.Tracking)
	r.Count("clients_in_timeout_table", blocked.WithTimeout)
	r.Count("total_blocking_keys", blocked.Keys())
	r.Count("total_blocking_keys_on_nokey", blocked.KeysOfGroups)
}

func (r *poolReport) persistence() {
	r.Zeros("loading", "async_loading") // A shard that loads fails its own keys; clients must not wait for it.
	r.merged(sum, "current_cow_peak", "current_cow_size")
	r.merged(highest, "current_cow_size_age")
	r.Ratio("current_fork_perc", 100*float64(r.shards.total("current_save_keys_processed"))/float64(max(r.shards.total("current_save_keys_total"), 1)))
	r.merged(sum, "current_save_keys_processed", "current_save_keys_total", "rdb_changes_since_last_save")
	r.merged(highest, "rdb_bgsave_in_progress")
	r.merged(lowest, "rdb_last_save_time")
	r.merged(worst("ok"), "rdb_last_bgsave_status")
	r.merged(highest, "rdb_last_bgsave_time_sec", "rdb_current_bgsave_time_sec")
	r.merged(sum, "rdb_saves", "rdb_last_cow_size", "rdb_last_load_keys_expired", "rdb_last_load_keys_loaded")
	r.merged(lowest, "aof_enabled")
	r.merged(highest, "aof_rewrite_in_progress", "aof_rewrite_scheduled", "aof_last_rewrite_time_sec", "aof_current_rewrite_time_sec",
		"aof_rewrites_consecutive_failures", "aof_pending_rewrite", "module_fork_in_progress")
	r.merged(worst("ok"), "aof_last_bgrewrite_status", "aof_last_write_status")
	r.merged(sum, "aof_rewrites", "aof_last_cow_size", "module_fork_last_cow_size",
		"aof_current_size", "aof_base_size", "aof_buffer_length", "aof_pending_bio_fsync", "aof_delayed_fsync")
}

// counts is the Stats section.
func (r *poolReport) counts() {
	r.traffic()
	r.merged(sum, "total_net_repl_input_bytes", "total_net_repl_output_bytes", "instantaneous_input_repl_kbps", "instantaneous_output_repl_kbps",
		"sync_full", "sync_partial_ok", "sync_partial_err", "unexpected_error_replies",
		"expired_keys", "expired_subkeys", "expired_time_cap_reached_count", "expire_cycle_cpu_milliseconds", "evicted_keys",
		"total_eviction_exceeded_time", "keyspace_hits", "keyspace_misses", "total_forks", "migrate_cached_sockets", "slave_expires_tracked_keys",
		"active_defrag_hits", "active_defrag_misses", "active_defrag_key_hits", "active_defrag_key_misses", "total_active_defrag_time",
		"tracking_total_keys", "tracking_total_items", "dump_payload_sanitizations",
		"total_reads_processed", "total_writes_processed", "io_threaded_reads_processed", "io_threaded_writes_processed",
		"reply_buffer_shrinks", "reply_buffer_expands",
		"eventloop_cycles", "eventloop_duration_sum", "eventloop_duration_cmd_sum", "instantaneous_eventloop_cycles_per_sec")
	r.merged(mean, "expired_stale_perc", "instantaneous_eventloop_duration_usec")
	r.merged(highest, "current_eviction_exceeded_time", "latest_fork_usec", "current_active_defrag_time")
}

// traffic is the part of Stats that is about clients.
func (r *poolReport) traffic() {
	var all stats.Traffic
	for _, traffic := range r.stats.Commands {
		all.Add(&traffic)
	}
	counts := &r.stats
	r.Number("total_connections_received", int64(counts.Accepted))
	r.Number("total_commands_processed", int64(all.Requests-all.Rejected))
	r.Number("instantaneous_ops_per_sec", int64(r.usage.CommandsPerSecond))
	r.Number("total_net_input_bytes", int64(all.RequestBytes))
	r.Number("total_net_output_bytes", int64(all.ReplyBytes+counts.PushedBytes))
	r.Ratio("instantaneous_input_kbps", r.usage.InputBytesPerSecond/1024)
	r.Ratio("instantaneous_output_kbps", r.usage.OutputBytesPerSecond/1024)
	r.Number("rejected_connections", int64(counts.Rejected))
	r.Number("evicted_clients", int64(counts.Evictions))
	r.Count("pubsub_channels", r.Audience.Topics(pubsub.Channel))
	r.Count("pubsub_patterns", r.Audience.Topics(pubsub.Pattern))
	r.Count("pubsubshard_channels", r.Audience.Topics(pubsub.ShardChannel))
	r.Count("tracking_total_prefixes", r.usage.TrackedPrefixes)
	r.Number("total_error_replies", r.usage.Errors.Total)
	r.Number("acl_access_denied_auth", int64(counts.AuthFailures))
	r.Number("acl_access_denied_cmd", int64(counts.Denied-counts.DeniedKeys-counts.DeniedChannels))
	r.Number("acl_access_denied_key", int64(counts.DeniedKeys))
	r.Number("acl_access_denied_channel", int64(counts.DeniedChannels))
}

func (r *poolReport) cpu() {
	r.merged(sum, "used_cpu_sys", "used_cpu_user", "used_cpu_sys_children", "used_cpu_user_children",
		"used_cpu_sys_main_thread", "used_cpu_user_main_thread")
}

func (r *poolReport) keyway() {
	r.Text("keyway_version", version.String())
	r.Number("keyway_epoch", int64(r.stats.Epoch))
	r.Count("keyway_shards", len(r.stats.Shards))
	r.Count("keyway_shards_answering", len(r.shards))
	r.Number("keyway_shards_loading", r.shards.total("loading"))
	r.CPU("keyway_proxy_cpu")
}

// modules lists those of one shard, as MODULE LIST does.
func (r *poolReport) modules() {
	if len(r.shards) == 0 {
		return
	}
	for line := range strings.Lines(r.shards[0].text) {
		if strings.HasPrefix(line, "module:") {
			r.WriteString(line)
		}
	}
}

// eachCommand visits those that clients have sent, by name. As in Redis, waiting is not taking time,
// and an unknown command is none.
func (r *poolReport) eachCommand(visit func(name string, traffic *stats.Traffic)) {
	for _, name := range slices.Sorted(maps.Keys(r.stats.Commands)) {
		traffic, spec := r.stats.Commands[name], command.Named(name)
		if spec != nil && call.WaitsByDesign(spec) {
			traffic.Latency, traffic.LatencySum = [stats.LatencyBuckets]uint64{traffic.Answered()}, 0
		}
		if spec != nil || traffic.Requests > traffic.Rejected {
			visit(name, &traffic)
		}
	}
}

func (r *poolReport) commands() {
	r.eachCommand(func(name string, t *stats.Traffic) {
		r.Calls(name, info.Calls{Run: int64(t.Requests - t.Rejected), Failed: int64(t.Errors - t.Rejected), Rejected: int64(t.Rejected), Time: t.LatencySum})
	})
}

func (r *poolReport) latencies() {
	r.eachCommand(func(name string, t *stats.Traffic) {
		if t.Requests > t.Rejected {
			info.Percentiles(&r.Report, name, t.Latency[:], stats.LatencyBound(0))
		}
	})
}
