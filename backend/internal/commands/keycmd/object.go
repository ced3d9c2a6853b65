package keycmd

import (
	"time"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/internal/resp"
)

const (
	policySwitchNote = " Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust."
	errNoIdleTime    = resp.ServerError("ERR An LFU maxmemory policy is selected, idle time not tracked." + policySwitchNote)
	errNoFrequency   = resp.ServerError("ERR An LFU maxmemory policy is not selected, access frequency not tracked." + policySwitchNote)
)

// inspecting makes a handler of a subcommand that describes one key.
func inspecting(describe func(*commands.Context, *keyspace.Entry) error) commands.Handler {
	return func(c *commands.Context, args [][]byte) error {
		if entry := c.DB.Inspect(args[2]); entry != nil {
			return describe(c, entry)
		}
		c.Reply.Null()
		return nil
	}
}

func objectEncoding(c *commands.Context, entry *keyspace.Entry) error {
	c.Reply.String(entry.Encoding())
	return nil
}

func objectRefCount(c *commands.Context, _ *keyspace.Entry) error {
	c.Reply.Int(1) // Values are never shared.
	return nil
}

func objectIdleTime(c *commands.Context, entry *keyspace.Entry) error {
	if c.Settings.Eviction.Policy.CountsFrequency() {
		return errNoIdleTime
	}
	c.Reply.Int64(int64(c.Keyspace.Idle(entry) / time.Second))
	return nil
}

func objectFreq(c *commands.Context, entry *keyspace.Entry) error {
	if !c.Settings.Eviction.Policy.CountsFrequency() {
		return errNoFrequency
	}
	c.Reply.Int(int(c.Keyspace.Frequency(entry)))
	return nil
}
