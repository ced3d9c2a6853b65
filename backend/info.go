package backend

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"keyway/backend/internal/heap"
	"keyway/backend/internal/info"
	"keyway/backend/internal/keyspace"
	"keyway/internal/base/version"
	"keyway/internal/redis/command"
)

func serverInfo(c *client, args [][]byte) error {
	s := c.server
	asked := func(name string) bool {
		return slices.ContainsFunc(args[1:], func(arg []byte) bool { return command.Is(arg, name) })
	}
	all, usual := asked("all") || asked("everything"), len(args) == 1 || asked("default")
	var r info.Report
	for _, section := range []struct {
		title   string
		isUsual bool
		write   func(*info.Report)
	}{
		{"Server", true, s.reportServer},
		{"Clients", true, s.reportClients},
		{"Memory", true, s.reportMemory},
		{"Persistence", true, s.storage.Report},
		{"Stats", true, s.reportStats},
		{"Replication", true, s.replication.Report},
		{"CPU", true, reportCPU},
		{"Modules", true, func(*info.Report) {}},
		{"Commandstats", false, s.reportCommands},
		{"Errorstats", true, s.reportErrors},
		{"Cluster", true, func(r *info.Report) { r.Count("cluster_enabled", 0) }},
		{"Keyspace", true, s.reportKeyspace},
	} {
		if all || usual && section.isUsual || asked(strings.ToLower(section.title)) {
			if r.Len() > 0 {
				r.WriteString("\r\n")
			}
			fmt.Fprintf(&r, "# %s\r\n", section.title)
			section.write(&r)
		}
	}
	c.Reply.Verbatim(r.String())
	return nil
}

func (s *Server) reportServer(r *info.Report) {
	r.Text("redis_version", redisVersion)
	r.Text("server_name", "keyway")
	r.Text("keyway_version", version.String())
	r.Text("redis_mode", "standalone")
	r.Text("os", runtime.GOOS+" "+runtime.GOARCH)
	r.Count("arch_bits", strconv.IntSize)
	r.Text("go_version", runtime.Version())
	r.Count("process_id", os.Getpid())
	r.Text("run_id", s.runID)
	r.Number("tcp_port", cmp.Or(s.settings.Port, s.settings.TLS.Port))
	r.Number("server_time_usec", s.clock.Unix().Microseconds())
	r.Number("uptime_in_seconds", int64(s.clock.Elapsed/time.Second))
	r.Number("uptime_in_days", int64(s.clock.Elapsed/(24*time.Hour)))
	r.Text("config_file", s.settings.File)
	r.Number("hz", int64(time.Second/reclaimInterval))
}

func (s *Server) reportClients(r *info.Report) {
	var inputBytes, outputBytes int
	for _, c := range s.clients {
		inputBytes, outputBytes = max(inputBytes, c.conn.Unconsumed()), max(outputBytes, c.conn.Unsent())
	}
	r.Count("connected_clients", len(s.clients)-s.replication.CountAttached())
	r.Number("maxclients", s.settings.MaxClients)
	r.Count("client_recent_max_input_buffer", inputBytes)
	r.Count("client_recent_max_output_buffer", outputBytes)
	r.Count("blocked_clients", s.waiting.clients+len(s.pause.postponed))
	r.Count("tracking_clients", s.tracking.clients)
	r.Count("total_blocking_keys", len(s.waiting.queues))
}

func (s *Server) reportMemory(r *info.Report) {
	used, resident, overhead := s.usedMemoryBytes(), heap.ResidentBytes(), s.overheadBytes()
	s.stats.peakMemoryBytes = max(s.stats.peakMemoryBytes, used)
	r.Size("used_memory", used)
	r.Size("used_memory_rss", resident)
	r.Size("used_memory_peak", s.stats.peakMemoryBytes)
	r.Text("used_memory_peak_perc", fmt.Sprintf("%.2f%%", 100*float64(used)/float64(s.stats.peakMemoryBytes)))
	r.Count("used_memory_startup", s.keyspace.FixedBytes())
	r.Number("used_memory_overhead", overhead)
	r.Number("used_memory_dataset", used-overhead)
	r.Size("maxmemory", s.settings.MaxMemoryBytes)
	r.Text("maxmemory_policy", keyspace.PolicyNames()[s.settings.Eviction.Policy])
	r.Ratio("mem_fragmentation_ratio", float64(resident)/float64(used))
	r.Number("mem_fragmentation_bytes", resident-used)
	r.Number("mem_clients_normal", s.clientBytes())
	r.Number("mem_replication_backlog", s.replication.BacklogBytes())
	r.Text("mem_allocator", "go")
	r.Count("lazyfree_pending_objects", 0)
	s.scripts.report(r)
}

func (s *Server) reportStats(r *info.Report) {
	r.Count("evicted_scripts", s.scripts.engine.Usage().Evictions)
	stats, keys, replicas := &s.stats, s.keyspace.Stats, s.replication.Stats
	r.Number("total_connections_received", stats.connections)
	r.Number("total_commands_processed", stats.processedCommands)
	r.Number("instantaneous_ops_per_sec", int64(stats.commandRate.perSecond))
	r.Number("total_net_input_bytes", stats.inputBytes)
	r.Number("total_net_output_bytes", s.outputBytes())
	r.Ratio("instantaneous_input_kbps", stats.inputRate.perSecond/1024)
	r.Ratio("instantaneous_output_kbps", stats.outputRate.perSecond/1024)
	r.Number("rejected_connections", stats.rejectedConnections)
	r.Number("sync_full", replicas.FullSyncs)
	r.Number("sync_partial_ok", replicas.PartialSyncs)
	r.Number("sync_partial_err", replicas.RefusedPartialSyncs)
	r.Number("unexpected_error_replies", stats.replayFailures)
	r.Number("expired_keys", keys.Expired)
	r.Number("expired_subkeys", keys.ExpiredFields)
	r.Number("evicted_keys", keys.Evicted)
	r.Number("evicted_clients", stats.evictedClients)
	r.Count("latest_fork_usec", 0)
	r.Number("keyspace_hits", keys.Hits)
	r.Number("keyspace_misses", keys.Misses)
	r.Count("pubsub_channels", len(s.pubSub[channelTopic]))
	r.Count("pubsub_patterns", len(s.pubSub[patternTopic]))
	r.Count("pubsubshard_channels", len(s.pubSub[shardTopic]))
	r.Count("tracking_total_keys", len(s.tracking.readers))
	r.Count("tracking_total_prefixes", len(s.tracking.broadcasts))
	r.Number("total_error_replies", stats.errorReplies)
	r.Number("client_query_buffer_limit_disconnections", stats.queryLimitCloses)
	r.Number("client_output_buffer_limit_disconnections", stats.outputLimitCloses+replicas.OutputLimitCloses)
}

func reportCPU(r *info.Report) {
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		r.Text("used_cpu_sys", fmt.Sprintf("%d.%06d", usage.Stime.Sec, usage.Stime.Usec))
		r.Text("used_cpu_user", fmt.Sprintf("%d.%06d", usage.Utime.Sec, usage.Utime.Usec))
	}
}

func (s *Server) reportCommands(r *info.Report) {
	for spec := range command.All() {
		if stats := s.stats.commands[spec.ID]; stats != (commandStats{}) {
			micros := stats.time.Microseconds()
			r.Text("cmdstat_"+spec.Name, fmt.Sprintf("calls=%d,usec=%d,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d",
				stats.calls, micros, float64(micros)/float64(max(stats.calls, 1)), stats.rejected, stats.failed))
		}
	}
}

func (s *Server) reportErrors(r *info.Report) {
	harmless := strings.NewReplacer(":", "_", "#", "_", "\r", "_", "\n", "_")
	for _, code := range slices.Sorted(maps.Keys(s.stats.errorsByCode)) {
		r.Text("errorstat_"+harmless.Replace(code), fmt.Sprintf("count=%d", s.stats.errorsByCode[code]))
	}
}

func (s *Server) reportKeyspace(r *info.Report) {
	for index := range s.keyspace.Databases() {
		if db := s.keyspace.DB(index); db.Len() > 0 {
			r.Text(fmt.Sprintf("db%d", index), fmt.Sprintf("keys=%d,expires=%d,avg_ttl=%d", db.Len(), db.Expiring(), db.MeanTTLMillis()))
		}
	}
}
