package backend

import (
	"time"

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
		"object|encoding": inspecting(objectEncoding),
		"object|refcount": inspecting(objectRefCount),
		"object|idletime": inspecting(objectIdleTime),
		"object|freq":     inspecting(objectFreq),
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
