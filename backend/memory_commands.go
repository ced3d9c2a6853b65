package backend

import (
	"fmt"
	"runtime/debug"

	"keyway/backend/internal/heap"
)

func memoryCommands() family {
	return family{
		"memory|usage":        memoryUsage,
		"memory|stats":        memoryStats,
		"memory|doctor":       memoryDoctor,
		"memory|purge":        memoryPurge,
		"memory|malloc-stats": memoryMallocStats,
	}
}

// memoryUsage has no use for SAMPLES, since every value knows its size.
func memoryUsage(c *client, args [][]byte) error {
	for o := (options{args[3:]}); o.more(); {
		if !o.with("samples", 1) {
			return errSyntax
		}
		if samples, err := parseInt(o.next()); err != nil {
			return err
		} else if samples < 0 {
			return errSyntax
		}
	}
	if entry := c.db.Peek(args[2]); entry != nil {
		c.reply.Int(entry.MemoryBytes() + c.db.OverheadBytesOf(entry))
	} else {
		c.reply.Null()
	}
	return nil
}

func memoryStats(c *client, _ [][]byte) error {
	s := c.server
	used, overhead, resident := s.usedMemoryBytes(), s.overheadBytes(), heap.ResidentBytes()
	keys := s.keyCount()
	c.reply.Map(9)
	c.reply.IntField("peak.allocated", max(s.stats.peakMemoryBytes, used))
	c.reply.IntField("total.allocated", used)
	c.reply.IntField("clients.normal", s.clientBytes())
	c.reply.IntField("overhead.total", overhead)
	c.reply.IntField("keys.count", keys)
	c.reply.IntField("keys.bytes-per-key", (used-int64(s.keyspace.FixedBytes()))/max(keys, 1))
	c.reply.IntField("dataset.bytes", used-overhead)
	c.reply.String("fragmentation")
	c.reply.Double(float64(resident) / float64(used))
	c.reply.IntField("fragmentation.bytes", resident-used)
	return nil
}

func memoryDoctor(c *client, _ [][]byte) error {
	c.reply.Verbatim(fmt.Sprintf("Data takes %d bytes and clients' buffers %d, of %d that are resident. MEMORY PURGE returns what is free to the system.\n",
		c.server.usedMemoryBytes(), c.server.clientBytes(), heap.ResidentBytes()))
	return nil
}

func memoryPurge(c *client, _ [][]byte) error {
	debug.FreeOSMemory()
	c.reply.OK()
	return nil
}

func memoryMallocStats(c *client, _ [][]byte) error {
	c.reply.String("Stats not supported for the current allocator")
	return nil
}
