package backend

import (
	"cmp"
	"fmt"
	"net"
	"runtime"
	"time"

	"keyway/internal/base/version"
	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
)

func serverInfo(c *client, args [][]byte) error {
	s := c.server
	var r info.Report
	for _, section := range []struct {
		title string
		write func(*info.Report)
	}{
		{"Server", s.reportServer},
		{"Clients", s.reportClients},
		{"Memory", func(r *info.Report) { r.Memory(s.describeMemory()) }},
		{"Persistence", s.storage.Report},
		{"Stats", s.reportStats},
		{"Replication", s.replication.Report},
		{"CPU", reportCPU},
		{"Modules", func(*info.Report) {}},
		{"Commandstats", s.reportCommands},
		{"Errorstats", func(r *info.Report) { r.Errors(&s.stats.errors) }},
		{"Latencystats", s.reportLatencies},
		{"Cluster", func(r *info.Report) { r.Count("cluster_enabled", 0) }},
		{"Keyspace", s.reportKeyspace},
	} {
		if info.Wants(args, section.title) {
			r.Section(section.title)
			section.write(&r)
		}
	}
	c.Reply.Verbatim(r.String())
	return nil
}

func (s *Server) reportServer(r *info.Report) {
	process := info.Process{
		RunID: s.runID, Port: cmp.Or(s.settings.Port, s.settings.TLS.Port), ConfigFile: s.settings.File,
		Now: time.Unix(0, int64(s.clock.Unix())), Uptime: s.clock.Elapsed, Period: reclaimInterval,
	}
	for _, listener := range s.listeners {
		tcp, isTCP := listener.Addr().(*net.TCPAddr)
		process.Listeners = append(process.Listeners, info.Listener{Address: listener.Addr(), IsTLS: isTCP && int64(tcp.Port) == s.settings.TLS.Port})
	}
	r.Process(process)
	r.Text("server_name", "keyway")
	r.Text("keyway_version", version.String())
	r.Text("go_version", runtime.Version())
}

func (s *Server) reportClients(r *info.Report) {
	var inputBytes, outputBytes, withTimeout, keysOfGroups int
	for _, c := range s.clients {
		inputBytes, outputBytes = max(inputBytes, c.conn.Unconsumed()), max(outputBytes, c.conn.Unsent())
		if c.wait != nil && c.wait.timer != nil {
			withTimeout++
		}
	}
	for _, queue := range s.waiting.queues {
		keysOfGroups += min(queue.anyChangeWaiters, 1)
	}
	r.Count("connected_clients", len(s.clients)-s.replication.CountAttached())
	r.Count("cluster_connections", 0)
	r.Number("maxclients", s.settings.MaxClients)
	r.Count("client_recent_max_input_buffer", inputBytes)
	r.Count("client_recent_max_output_buffer", outputBytes)
	r.Count("blocked_clients", s.waiting.clients+len(s.pause.postponed))
	r.Count("tracking_clients", s.tracking.clients)
	r.Count("clients_in_timeout_table", withTimeout)
	r.Count("total_blocking_keys", len(s.waiting.queues))
	r.Count("total_blocking_keys_on_nokey", keysOfGroups)
}

func (s *Server) reportStats(r *info.Report) {
	s.reportTraffic(r)
	s.reportKeys(r)
	s.reportLoop(r)
	stats := &s.stats
	r.Count("pubsub_channels", len(s.pubSub[channelTopic]))
	r.Count("pubsub_patterns", len(s.pubSub[patternTopic]))
	r.Count("pubsubshard_channels", len(s.pubSub[shardTopic]))
	r.Count("tracking_total_keys", len(s.tracking.readers))
	r.Count("tracking_total_items", s.tracking.items)
	r.Count("tracking_total_prefixes", len(s.tracking.broadcasts))
	r.Number("unexpected_error_replies", stats.replayFailures)
	r.Number("total_error_replies", stats.errors.Total)
	r.Number("dump_payload_sanitizations", stats.commands[command.Named("restore").ID].calls) // Every payload is checked.
	r.Number("acl_access_denied_auth", stats.wrongPasswords)
	// The one user may do anything.
	r.Zeros("acl_access_denied_cmd", "acl_access_denied_key", "acl_access_denied_channel")
	// The store does not fork, defragment, keep MIGRATE's connections, or let a replica expire keys.
	r.Zeros("latest_fork_usec", "total_forks", "active_defrag_hits", "active_defrag_misses", "active_defrag_key_hits", "active_defrag_key_misses",
		"total_active_defrag_time", "current_active_defrag_time", "migrate_cached_sockets", "slave_expires_tracked_keys")
}

func (s *Server) reportTraffic(r *info.Report) {
	stats, replicas := &s.stats, s.replication.Stats
	r.Number("total_connections_received", stats.connections)
	r.Number("total_commands_processed", stats.processedCommands)
	r.Number("instantaneous_ops_per_sec", int64(stats.commandRate.PerSecond))
	r.Number("total_net_input_bytes", stats.inputBytes)
	r.Number("total_net_output_bytes", s.outputBytes())
	r.Number("total_net_repl_input_bytes", replicas.InputBytes)
	r.Number("total_net_repl_output_bytes", replicas.OutputBytes)
	r.Ratio("instantaneous_input_kbps", stats.inputRate.PerSecond/1024)
	r.Ratio("instantaneous_output_kbps", stats.outputRate.PerSecond/1024)
	r.Ratio("instantaneous_input_repl_kbps", stats.replicationInputRate.PerSecond/1024)
	r.Ratio("instantaneous_output_repl_kbps", stats.replicationOutputRate.PerSecond/1024)
	r.Number("rejected_connections", stats.rejectedConnections)
	r.Number("evicted_clients", stats.evictedClients)
	r.Number("client_query_buffer_limit_disconnections", stats.queryLimitCloses)
	r.Number("client_output_buffer_limit_disconnections", stats.outputLimitCloses+replicas.OutputLimitCloses)
	r.Number("sync_full", replicas.FullSyncs)
	r.Number("sync_partial_ok", replicas.PartialSyncs)
	r.Number("sync_partial_err", replicas.RefusedPartialSyncs)
}

func (s *Server) reportKeys(r *info.Report) {
	stats, keys := &s.stats, s.keyspace.Stats
	r.Number("expired_keys", keys.Expired)
	r.Number("expired_subkeys", keys.ExpiredFields)
	r.Ratio("expired_stale_perc", s.keyspace.ExpiredPercent())
	r.Number("expired_time_cap_reached_count", stats.expiryOverruns)
	r.Number("expire_cycle_cpu_milliseconds", stats.expiryTime.Milliseconds())
	r.Number("evicted_keys", keys.Evicted)
	r.Count("evicted_scripts", s.scripts.engine.Usage().Evictions)
	r.Number("total_eviction_exceeded_time", (stats.overMemoryBefore + s.timeOverMemory()).Milliseconds())
	r.Number("current_eviction_exceeded_time", s.timeOverMemory().Milliseconds())
	r.Number("keyspace_hits", keys.Hits)
	r.Number("keyspace_misses", keys.Misses)
}

// reportLoop leaves out how long rounds take, which would cost each of them a reading of the clock.
func (s *Server) reportLoop(r *info.Report) {
	var inCommands time.Duration
	for id := range s.stats.commands {
		inCommands += s.stats.commands[id].time
	}
	work := s.loop.Work()
	r.Number("total_reads_processed", work.Reads)
	r.Number("total_writes_processed", work.Writes)
	r.Number("eventloop_cycles", work.Rounds)
	r.Number("eventloop_duration_cmd_sum", inCommands.Microseconds())
	r.Number("instantaneous_eventloop_cycles_per_sec", int64(s.stats.roundRate.PerSecond))
	// The loop does its own input and output, and a client has no fixed buffer to resize.
	r.Zeros("io_threaded_reads_processed", "io_threaded_writes_processed", "reply_buffer_shrinks", "reply_buffer_expands")
}

// reportCPU names no main thread, since the loop moves between threads.
func reportCPU(r *info.Report) {
	r.CPU("used_cpu")
	r.CPUTime("used_cpu_sys_children", 0) // The store starts no process.
	r.CPUTime("used_cpu_user_children", 0)
}

func (s *Server) reportCommands(r *info.Report) {
	for spec := range command.All() {
		if stats := &s.stats.commands[spec.ID]; *stats != (commandStats{}) {
			r.Calls(spec.Name, info.Calls{Run: stats.calls, Failed: stats.failed, Rejected: stats.rejected, Time: stats.time})
		}
	}
}

func (s *Server) reportLatencies(r *info.Report) {
	for spec := range command.All() {
		info.Percentiles(r, spec.Name, s.stats.commands[spec.ID].durations[:], time.Microsecond)
	}
}

func (s *Server) reportKeyspace(r *info.Report) {
	for index := range s.keyspace.Databases() {
		if db := s.keyspace.DB(index); db.Len() > 0 {
			r.Text(fmt.Sprintf("db%d", index), fmt.Sprintf("keys=%d,expires=%d,avg_ttl=%d", db.Len(), db.Expiring(), db.MeanTTLMillis()))
		}
	}
}
