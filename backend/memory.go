package backend

import (
	"fmt"
	"runtime/debug"

	"keyway/backend/internal/clock"
	"keyway/backend/internal/heap"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
)

// usedMemoryBytes is what maxmemory limits.
func (s *Server) usedMemoryBytes() int64 {
	return int64(s.keyspace.MemoryBytes() + s.scripts.engine.Usage().LoadedBytes)
}

// overheadBytes is the part of the used memory that is not keys and values.
func (s *Server) overheadBytes() int64 {
	total := s.keyspace.FixedBytes() + s.scripts.engine.Usage().LoadedBytes
	for index := range s.keyspace.Databases() {
		table, deadlines := s.keyspace.DB(index).OverheadBytes()
		total += table + deadlines
	}
	return int64(total)
}

// describeMemory leaves Uncounted at 0: the buffers of clients, replicas and the log are no part of the used memory.
func (s *Server) describeMemory() *info.Memory {
	s.stats.peakMemoryBytes = max(s.stats.peakMemoryBytes, s.usedMemoryBytes())
	m := &info.Memory{
		Used: s.usedMemoryBytes(), Resident: heap.ResidentBytes(), Peak: s.stats.peakMemoryBytes,
		Overhead: s.overheadBytes(), Startup: int64(s.keyspace.FixedBytes()),
		Limit: s.settings.MaxMemoryBytes, System: heap.SystemBytes(), Policy: keyspace.PolicyNames()[s.settings.Eviction.Policy],
		Allocator: info.Allocator{Name: "go"},
		Backlog:   s.replication.BacklogBytes(), LogBuffer: s.storage.LogBufferBytes(),
	}
	m.Allocator.Allocated, m.Allocator.Active, m.Allocator.Resident = heap.Allocated()
	s.scripts.describe(m)
	for _, c := range s.clients {
		if c.replica.IsAttached() {
			m.Replicas += int64(c.bufferedBytes())
		} else {
			m.Clients += int64(c.bufferedBytes())
		}
	}
	m.ReplicationBuffers = m.Backlog + m.Replicas
	return m
}

func (s *Server) isOverMemory() bool {
	return s.settings.MaxMemoryBytes > 0 && s.usedMemoryBytes() > s.settings.MaxMemoryBytes
}

// makeRoom evicts keys until memory is within maxmemory. It reports false if that
// cannot be done. A backlog, as after maxmemory was lowered, is worked off in slices;
// but growth since the last call is always paid for, so the backlog never grows.
func (s *Server) makeRoom() bool {
	defer s.tolerateMemory()
	end := s.clock.Elapsed + clock.SliceBudget
	for evicted := 1; s.isOverMemory(); evicted++ {
		if !s.mayDropKeys() {
			return true // Writes wait for a pause to end and are judged then; a replica's are its primary's.
		}
		if !s.keyspace.Evict() {
			return false
		}
		if evicted%keysPerClockRead == 0 && s.usedMemoryBytes() <= s.maintenance.toleratedBytes && s.clock.Read() > end {
			s.maintenance.reclaim.Reset(0)
			break
		}
	}
	return true
}

func (s *Server) tolerateMemory() { s.maintenance.toleratedBytes = s.usedMemoryBytes() }

func memoryCommands() handlers {
	return handlers{
		"memory|usage":        memoryUsage,
		"memory|stats":        memoryStats,
		"memory|doctor":       memoryDoctor,
		"memory|purge":        memoryPurge,
		"memory|malloc-stats": memoryMallocStats,
	}
}

// memoryUsage has no use for SAMPLES, since every value knows its size.
func memoryUsage(c *client, args [][]byte) error {
	for o := parse.Options(args[3:]); o.More(); {
		if !o.With("samples", 1) {
			return command.ErrSyntax
		}
		if samples, err := parse.Int(o.Next()); err != nil {
			return err
		} else if samples < 0 {
			return command.ErrSyntax
		}
	}
	if entry := c.DB.Peek(args[2]); entry != nil {
		c.Reply.Int(entry.MemoryBytes() + c.DB.OverheadBytesOf(entry))
	} else {
		c.Reply.Null()
	}
	return nil
}

func memoryStats(c *client, _ [][]byte) error {
	s := c.server
	databases := map[int]info.Tables{}
	for index := range s.keyspace.Databases() {
		if db := s.keyspace.DB(index); db.Len() > 0 {
			keys, deadlines := db.OverheadBytes()
			databases[index] = info.Tables{Keys: int64(keys), Deadlines: int64(deadlines)}
		}
	}
	s.describeMemory().WriteStats(&c.Reply, s.keyspace.Len(), databases)
	return nil
}

func memoryDoctor(c *client, _ [][]byte) error {
	m := c.server.describeMemory()
	c.Reply.Verbatim(fmt.Sprintf("Data takes %d bytes and clients' buffers %d, of %d that are resident. MEMORY PURGE returns what is free to the system.\n",
		m.Used, m.Clients+m.Replicas, m.Resident))
	return nil
}

func memoryPurge(c *client, _ [][]byte) error {
	debug.FreeOSMemory()
	c.Reply.OK()
	return nil
}

func memoryMallocStats(c *client, _ [][]byte) error {
	objects, active, resident := heap.Allocated()
	c.Reply.Verbatim(fmt.Sprintf("Go's heap has %d bytes of objects, in pages of %d bytes, and holds %d in all.\n", objects, active, resident))
	return nil
}
