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
	"keyway/backend/internal/keyspace"
	"keyway/internal/command"
	"keyway/internal/resp"
	"keyway/internal/version"
)

// report is the text of INFO.
type report struct{ strings.Builder }

func (r *report) text(name, value string) { fmt.Fprintf(r, "%s:%s\r\n", name, value) }

func (r *report) number(name string, value int64) { r.text(name, strconv.FormatInt(value, 10)) }

func (r *report) count(name string, value int) { r.number(name, int64(value)) }

func (r *report) ratio(name string, value float64) { r.text(name, fmt.Sprintf("%.2f", value)) }

// size writes a number of bytes, and again as name_human.
func (r *report) size(name string, bytes int64) {
	r.number(name, bytes)
	r.text(name+"_human", resp.HumanBytes(bytes))
}

func info(c *client, args [][]byte) error {
	s := c.server
	asked := func(name string) bool {
		return slices.ContainsFunc(args[1:], func(arg []byte) bool { return command.Is(arg, name) })
	}
	all, usual := asked("all") || asked("everything"), len(args) == 1 || asked("default")
	var r report
	for _, section := range []struct {
		title   string
		isUsual bool
		write   func(*report)
	}{
		{"Server", true, s.reportServer},
		{"Clients", true, s.reportClients},
		{"Memory", true, s.reportMemory},
		{"Persistence", true, s.reportPersistence},
		{"Stats", true, s.reportStats},
		{"Replication", true, s.reportReplication},
		{"CPU", true, reportCPU},
		{"Modules", true, func(*report) {}},
		{"Commandstats", false, s.reportCommands},
		{"Errorstats", true, s.reportErrors},
		{"Cluster", true, func(r *report) { r.count("cluster_enabled", 0) }},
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

func (s *Server) reportServer(r *report) {
	r.text("redis_version", redisVersion)
	r.text("server_name", "keyway")
	r.text("keyway_version", version.String())
	r.text("redis_mode", "standalone")
	r.text("os", runtime.GOOS+" "+runtime.GOARCH)
	r.count("arch_bits", strconv.IntSize)
	r.text("go_version", runtime.Version())
	r.count("process_id", os.Getpid())
	r.text("run_id", s.runID)
	r.number("tcp_port", cmp.Or(s.settings.Port, s.settings.TLS.Port))
	r.number("server_time_usec", s.clock.unix().Microseconds())
	r.number("uptime_in_seconds", int64(s.clock.elapsed/time.Second))
	r.number("uptime_in_days", int64(s.clock.elapsed/(24*time.Hour)))
	r.text("config_file", s.settings.File)
	r.number("hz", int64(time.Second/reclaimInterval))
}

func (s *Server) reportClients(r *report) {
	var inputBytes, outputBytes int
	for _, c := range s.clients {
		inputBytes, outputBytes = max(inputBytes, c.conn.Unconsumed()), max(outputBytes, c.conn.Unsent())
	}
	r.count("connected_clients", len(s.clients)-len(s.replication.replicas))
	r.number("maxclients", s.settings.MaxClients)
	r.count("client_recent_max_input_buffer", inputBytes)
	r.count("client_recent_max_output_buffer", outputBytes)
	r.count("blocked_clients", s.waiting.clients+len(s.pause.postponed))
	r.count("tracking_clients", s.tracking.clients)
	r.count("total_blocking_keys", len(s.waiting.queues))
}

func (s *Server) reportMemory(r *report) {
	used, resident, overhead := s.usedMemoryBytes(), heap.ResidentBytes(), s.overheadBytes()
	s.stats.peakMemoryBytes = max(s.stats.peakMemoryBytes, used)
	r.size("used_memory", used)
	r.size("used_memory_rss", resident)
	r.size("used_memory_peak", s.stats.peakMemoryBytes)
	r.text("used_memory_peak_perc", fmt.Sprintf("%.2f%%", 100*float64(used)/float64(s.stats.peakMemoryBytes)))
	r.count("used_memory_startup", s.keyspace.FixedBytes())
	r.number("used_memory_overhead", overhead)
	r.number("used_memory_dataset", used-overhead)
	r.size("maxmemory", s.settings.MaxMemoryBytes)
	r.text("maxmemory_policy", keyspace.PolicyNames()[s.settings.Eviction.Policy])
	r.ratio("mem_fragmentation_ratio", float64(resident)/float64(used))
	r.number("mem_fragmentation_bytes", resident-used)
	r.number("mem_clients_normal", s.clientBytes())
	r.number("mem_replication_backlog", s.replication.history.End.Offset-s.replication.history.Start())
	r.text("mem_allocator", "go")
	r.count("lazyfree_pending_objects", 0)
	s.scripts.report(r)
}

func (s *Server) reportStats(r *report) {
	stats, keys := &s.stats, s.keyspace.Stats
	r.number("total_connections_received", stats.connections)
	r.number("total_commands_processed", stats.processedCommands)
	r.number("instantaneous_ops_per_sec", int64(stats.commandRate.perSecond))
	r.number("total_net_input_bytes", stats.inputBytes)
	r.number("total_net_output_bytes", s.outputBytes())
	r.ratio("instantaneous_input_kbps", stats.inputRate.perSecond/1024)
	r.ratio("instantaneous_output_kbps", stats.outputRate.perSecond/1024)
	r.number("rejected_connections", stats.rejectedConnections)
	r.number("sync_full", stats.fullSyncs)
	r.number("sync_partial_ok", stats.partialSyncs)
	r.number("sync_partial_err", stats.refusedPartialSyncs)
	r.number("unexpected_error_replies", stats.replayFailures)
	r.number("expired_keys", keys.Expired)
	r.number("expired_subkeys", keys.ExpiredFields)
	r.number("evicted_keys", keys.Evicted)
	r.count("evicted_clients", 0)
	r.count("latest_fork_usec", 0)
	r.number("keyspace_hits", keys.Hits)
	r.number("keyspace_misses", keys.Misses)
	r.count("pubsub_channels", len(s.pubSub[channelTopic]))
	r.count("pubsub_patterns", len(s.pubSub[patternTopic]))
	r.count("pubsubshard_channels", len(s.pubSub[shardTopic]))
	r.count("tracking_total_keys", len(s.tracking.readers))
	r.count("tracking_total_prefixes", len(s.tracking.broadcasts))
	r.number("total_error_replies", stats.errorReplies)
	r.number("client_query_buffer_limit_disconnections", stats.queryLimitCloses)
	r.number("client_output_buffer_limit_disconnections", stats.outputLimitCloses)
}

func reportCPU(r *report) {
	var usage syscall.Rusage
	if syscall.Getrusage(syscall.RUSAGE_SELF, &usage) == nil {
		r.text("used_cpu_sys", fmt.Sprintf("%d.%06d", usage.Stime.Sec, usage.Stime.Usec))
		r.text("used_cpu_user", fmt.Sprintf("%d.%06d", usage.Utime.Sec, usage.Utime.Usec))
	}
}

func (s *Server) reportCommands(r *report) {
	for spec := range command.All() {
		if stats := s.stats.commands[spec.ID]; stats != (commandStats{}) {
			micros := stats.time.Microseconds()
			r.text("cmdstat_"+spec.Name, fmt.Sprintf("calls=%d,usec=%d,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d",
				stats.calls, micros, float64(micros)/float64(max(stats.calls, 1)), stats.rejected, stats.failed))
		}
	}
}

func (s *Server) reportErrors(r *report) {
	harmless := strings.NewReplacer(":", "_", "#", "_", "\r", "_", "\n", "_")
	for _, code := range slices.Sorted(maps.Keys(s.stats.errorsByCode)) {
		r.text("errorstat_"+harmless.Replace(code), fmt.Sprintf("count=%d", s.stats.errorsByCode[code]))
	}
}

func (s *Server) reportKeyspace(r *report) {
	for index := range s.keyspace.Databases() {
		if db := s.keyspace.DB(index); db.Len() > 0 {
			r.text(fmt.Sprintf("db%d", index), fmt.Sprintf("keys=%d,expires=%d,avg_ttl=%d", db.Len(), db.Expiring(), db.MeanTTLMillis()))
		}
	}
}
