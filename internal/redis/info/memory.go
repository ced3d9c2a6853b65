package info

import (
	"fmt"
	"maps"
	"slices"

	"keyway/internal/redis/reply"
)

// Memory is the Memory section, and most of MEMORY STATS. Sizes are in bytes.
type Memory struct {
	Used, Resident, Peak int64
	// Overhead is the part of Used that is not data, and Startup the part of that which an empty server has.
	Overhead, Startup int64
	// Uncounted is the part of Used that Limit does not apply to.
	Uncounted     int64
	Limit, System int64
	Policy        string

	Allocator Allocator
	// Scripts are those of EVAL.
	Scripts, Functions Code
	Libraries          int64

	Clients, Replicas, ClusterLinks        int64
	Backlog, ReplicationBuffers, LogBuffer int64

	IsDefragmenting            bool
	LazyFreePending, LazyFreed int64
}

// Allocator is the heap: its objects, the pages that hold some, and all that it has from the system.
type Allocator struct {
	Name                        string
	Allocated, Active, Resident int64
}

// Code is the scripts or the functions, with the size of their cache and of their interpreter.
type Code struct{ Count, Cache, Interpreter int64 }

// Tables is the overhead of a database's table of keys, and of its deadlines.
type Tables struct{ Keys, Deadlines int64 }

func ratio(part, whole int64) float64 { return float64(part) / float64(max(whole, 1)) }

func (m *Memory) dataset() int64 { return m.Used - m.Overhead }

func (m *Memory) datasetPercent() float64 { return 100 * ratio(m.dataset(), m.Used-m.Startup) }

func (m *Memory) peakPercent() float64 { return 100 * ratio(m.Used, m.Peak) }

// excess is how much more one layer holds than the layer above it needs.
type excess struct {
	inInfo, ratioInStats, bytesInStats string
	held, needed                       int64
}

func (m *Memory) excesses() []excess {
	heap := m.Allocator
	return []excess{
		{"allocator_frag", "allocator-fragmentation.ratio", "allocator-fragmentation.bytes", heap.Active, heap.Allocated},
		{"allocator_rss", "allocator-rss.ratio", "allocator-rss.bytes", heap.Resident, heap.Active},
		{"rss_overhead", "rss-overhead.ratio", "rss-overhead.bytes", m.Resident, heap.Resident},
		{"mem_fragmentation", "fragmentation", "fragmentation.bytes", m.Resident, m.Used},
	}
}

// Memory writes the Memory section.
func (r *Report) Memory(m *Memory) {
	r.Size("used_memory", m.Used)
	r.Size("used_memory_rss", m.Resident)
	r.Size("used_memory_peak", m.Peak)
	r.Text("used_memory_peak_perc", fmt.Sprintf("%.2f%%", m.peakPercent()))
	r.Number("used_memory_overhead", m.Overhead)
	r.Number("used_memory_startup", m.Startup)
	r.Number("used_memory_dataset", m.dataset())
	r.Text("used_memory_dataset_perc", fmt.Sprintf("%.2f%%", m.datasetPercent()))
	r.Number("allocator_allocated", m.Allocator.Allocated)
	r.Number("allocator_active", m.Allocator.Active)
	r.Number("allocator_resident", m.Allocator.Resident)
	r.Size("total_system_memory", m.System)
	r.Size("used_memory_lua", m.Scripts.Interpreter)
	r.Number("used_memory_vm_eval", m.Scripts.Interpreter)
	r.Number("used_memory_scripts_eval", m.Scripts.Cache)
	r.Number("number_of_cached_scripts", m.Scripts.Count)
	r.Number("number_of_functions", m.Functions.Count)
	r.Number("number_of_libraries", m.Libraries)
	r.Number("used_memory_vm_functions", m.Functions.Interpreter)
	r.Size("used_memory_vm_total", m.Scripts.Interpreter+m.Functions.Interpreter)
	r.Number("used_memory_functions", m.Functions.Cache)
	r.Size("used_memory_scripts", m.Scripts.Cache+m.Functions.Cache)
	r.Size("maxmemory", m.Limit)
	r.Text("maxmemory_policy", m.Policy)
	for _, e := range m.excesses() {
		r.Ratio(e.inInfo+"_ratio", ratio(e.held, e.needed))
		r.Number(e.inInfo+"_bytes", e.held-e.needed)
	}
	r.Number("mem_not_counted_for_evict", m.Uncounted)
	r.Number("mem_replication_backlog", m.Backlog)
	r.Number("mem_total_replication_buffers", m.ReplicationBuffers)
	r.Number("mem_clients_slaves", m.Replicas)
	r.Number("mem_clients_normal", m.Clients)
	r.Number("mem_cluster_links", m.ClusterLinks)
	r.Number("mem_aof_buffer", m.LogBuffer)
	r.Text("mem_allocator", m.Allocator.Name)
	r.Flag("active_defrag_running", m.IsDefragmenting)
	r.Number("lazyfree_pending_objects", m.LazyFreePending)
	r.Number("lazyfreed_objects", m.LazyFreed)
}

// WriteStats answers MEMORY STATS. databases are those that hold keys, by number.
func (m *Memory) WriteStats(w *reply.Writer, keys int64, databases map[int]Tables) {
	mark, fields := w.Mark(), len(databases)
	integer := func(name string, value int64) {
		w.IntField(name, value)
		fields++
	}
	fraction := func(name string, value float64) {
		w.String(name)
		w.Double(value)
		fields++
	}
	integer("peak.allocated", m.Peak)
	integer("total.allocated", m.Used)
	integer("startup.allocated", m.Startup)
	integer("replication.backlog", m.Backlog)
	integer("clients.slaves", m.Replicas)
	integer("clients.normal", m.Clients)
	integer("cluster.links", m.ClusterLinks)
	integer("aof.buffer", m.LogBuffer)
	integer("lua.caches", m.Scripts.Cache)
	integer("functions.caches", m.Functions.Cache)
	for _, number := range slices.Sorted(maps.Keys(databases)) {
		w.String(fmt.Sprint("db.", number))
		w.Map(3)
		w.IntField("overhead.hashtable.main", databases[number].Keys)
		w.IntField("overhead.hashtable.expires", databases[number].Deadlines)
		w.IntField("overhead.hashtable.slot-to-keys", 0) // Only a node of a Cluster has that table.
	}
	integer("overhead.total", m.Overhead)
	integer("keys.count", keys)
	integer("keys.bytes-per-key", Choose(keys > 0, (m.Used-m.Startup)/max(keys, 1), 0))
	integer("dataset.bytes", m.dataset())
	fraction("dataset.percentage", m.datasetPercent())
	fraction("peak.percentage", m.peakPercent())
	integer("allocator.allocated", m.Allocator.Allocated)
	integer("allocator.active", m.Allocator.Active)
	integer("allocator.resident", m.Allocator.Resident)
	for _, e := range m.excesses() {
		fraction(e.ratioInStats, ratio(e.held, e.needed))
		integer(e.bytesInStats, e.held-e.needed)
	}
	w.MapAt(mark, fields)
}
