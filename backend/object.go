package backend

import (
	"fmt"
	"runtime/debug"
	"time"

	"keyway/backend/internal/heap"
	"keyway/backend/internal/keyspace"
	"keyway/internal/resp"
)

const (
	policySwitchNote = " Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust."
	errNoIdleTime    = resp.ServerError("ERR An LFU maxmemory policy is selected, idle time not tracked." + policySwitchNote)
	errNoFrequency   = resp.ServerError("ERR An LFU maxmemory policy is not selected, access frequency not tracked." + policySwitchNote)
)

func objectCommands() family {
	return family{
		"object|encoding":     inspecting(objectEncoding),
		"object|refcount":     inspecting(objectRefCount),
		"object|idletime":     inspecting(objectIdleTime),
		"object|freq":         inspecting(objectFreq),
		"memory|usage":        memoryUsage,
		"memory|stats":        memoryStats,
		"memory|doctor":       memoryDoctor,
		"memory|purge":        memoryPurge,
		"memory|malloc-stats": memoryMallocStats,
	}
}

// inspecting makes a handler of a subcommand that describes one key.
func inspecting(describe func(*client, *keyspace.Entry) error) handler {
	return func(c *client, args [][]byte) error {
		if entry := c.db.Inspect(args[2]); entry != nil {
			return describe(c, entry)
		}
		c.reply.Null()
		return nil
	}
}

func objectEncoding(c *client, entry *keyspace.Entry) error {
	c.reply.String(entry.Encoding())
	return nil
}

func objectRefCount(c *client, _ *keyspace.Entry) error {
	c.reply.Int(1) // Values are never shared.
	return nil
}

func objectIdleTime(c *client, entry *keyspace.Entry) error {
	if c.server.settings.Eviction.Policy.CountsFrequency() {
		return errNoIdleTime
	}
	c.reply.Int64(int64(c.server.keyspace.Idle(entry) / time.Second))
	return nil
}

func objectFreq(c *client, entry *keyspace.Entry) error {
	if !c.server.settings.Eviction.Policy.CountsFrequency() {
		return errNoFrequency
	}
	c.reply.Int(int(c.server.keyspace.Frequency(entry)))
	return nil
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
