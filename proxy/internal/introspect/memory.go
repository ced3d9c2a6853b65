package introspect

import (
	"fmt"
	"net"
	"slices"
	"strings"

	"keyway/internal/redis/info"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/scripts"
	"keyway/proxy/internal/task"
)

// describeMemory adds up the shards', apart from the clients' buffers, which are in the proxy.
func (r *poolReport) describeMemory() *info.Memory {
	total := r.shards.total
	m := &info.Memory{
		Used: total("used_memory"), Resident: total("used_memory_rss"), Peak: total("used_memory_peak"),
		Overhead: total("used_memory_overhead"), Startup: total("used_memory_startup"), Uncounted: total("mem_not_counted_for_evict"),
		Limit: totalLimit(r.shards.column("maxmemory")), System: r.shards.systemBytes(),
		Policy:    worst("noeviction")(r.shards.column("maxmemory_policy")), // Queues check that no shard evicts.
		Allocator: info.Allocator{Allocated: total("allocator_allocated"), Active: total("allocator_active"), Resident: total("allocator_resident")},
		Scripts:   info.Code{Count: int64(r.usage.CachedScripts), Cache: total("used_memory_scripts_eval"), Interpreter: total("used_memory_lua")},
		Functions: info.Code{Cache: total("used_memory_functions"), Interpreter: total("used_memory_vm_functions")},
		Clients:   int64(r.usage.ClientBytes), Replicas: total("mem_clients_slaves"), ClusterLinks: total("mem_cluster_links"),
		Backlog: total("mem_replication_backlog"), ReplicationBuffers: total("mem_total_replication_buffers"), LogBuffer: total("mem_aof_buffer"),
		IsDefragmenting: total("active_defrag_running") > 0, LazyFreePending: total("lazyfree_pending_objects"), LazyFreed: total("lazyfreed_objects"),
	}
	m.Allocator.Name = strings.Join(slices.Compact(slices.Sorted(slices.Values(r.shards.column("mem_allocator")))), "+")
	return m
}

// systemBytes counts the memory of each host once, however many shards it has.
func (infos shardInfos) systemBytes() (total int64) {
	counted := map[string]bool{}
	for _, shard := range infos {
		host, _, _ := net.SplitHostPort(shard.Address.Addr) // A Unix socket has none.
		if host == "localhost" || net.ParseIP(host).IsLoopback() {
			host = ""
		}
		if !counted[host] {
			counted[host] = true
			total += shard.fields.Number("total_system_memory")
		}
	}
	return total
}

func (r *poolReport) memory() {
	m := r.describeMemory()
	// The shards' counts include Keyway's own libraries, which only a listing tells apart.
	if has := slices.IndexFunc(r.shards, func(s shardInfo) bool { return s.fields.Number("number_of_libraries") > 0 }); has >= 0 && !r.shards[has].Retired {
		libraries, functions := scripts.CountListed(r.task.Call(r.shards[has].Shard, "FUNCTION", "LIST"))
		m.Libraries, m.Functions.Count = int64(libraries), int64(functions)
	}
	r.Memory(m)
}

// MemoryStats is MEMORY STATS.
func (s Server) MemoryStats(t *task.Task, cmd *call.Call) outcome.Reply {
	answers := t.Broadcast(cmd.Words()...)
	if !answers.AnySucceeded() {
		return answers.Best()
	}
	r := s.newReport(t, true)
	keys, tables := int64(0), map[int]info.Tables{}
	for number, d := range r.databases() {
		var sum info.Tables
		for _, answer := range answers {
			overhead, _ := answer.Field(fmt.Sprint("db.", number+r.pool.Config.Database))
			main, _ := overhead.Field("overhead.hashtable.main")
			expires, _ := overhead.Field("overhead.hashtable.expires")
			sum.Keys, sum.Deadlines = sum.Keys+main.Int, sum.Deadlines+expires.Int
		}
		keys, tables[number] = keys+d.Keys, sum
	}
	w := reply.Writer{Protocol: t.State().Protocol}
	r.describeMemory().WriteStats(&w, keys, tables)
	return outcome.Of(w.Bytes)
}

// QuoteEveryShard is for a command whose reply is a report for people. It gives each shard's under its name.
func QuoteEveryShard(t *task.Task, cmd *call.Call) outcome.Reply {
	asked := t.Pool().Shards
	var reports []string
	for i, answer := range t.Broadcast(cmd.Words()...) {
		reports = append(reports, fmt.Sprintf("# Shard %s\n%s\n", asked[i].Name, strings.TrimSpace(answer.String())))
	}
	return outcome.Of(resp.AppendVerbatim(nil, t.State().Protocol, strings.Join(reports, "\n")))
}
