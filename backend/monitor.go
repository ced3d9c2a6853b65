package backend

import (
	"fmt"
	"slices"
	"time"

	"keyway/backend/internal/reply"
	"keyway/backend/internal/settings"
	"keyway/internal/resp"
)

const errMonitorUsesKeys = resp.ServerError("ERR Replica can't interact with the keyspace")

func monitor(c *client, _ [][]byte) error {
	if !c.mayBlock() {
		return resp.ServerError("ERR MONITOR isn't allowed for DENY BLOCKING client")
	}
	if !c.monitoring {
		c.monitoring = true
		c.server.monitors = append(c.server.monitors, c)
		c.reply.OK()
	}
	return nil
}

func (c *client) stopMonitoring() {
	if c.monitoring {
		c.monitoring = false
		c.server.monitors = without(c.server.monitors, c)
	}
}

// feedMonitors shows the running command to every MONITOR.
func (c *client) feedMonitors(args [][]byte) {
	s := c.server
	source := "lua"
	if c.conn != nil {
		source = c.address()
		if c.isOnUnixSocket() {
			source = "unix:" + s.settings.UnixSocket
		}
	}
	now := s.clock.unix()
	line := fmt.Appendf(nil, "%d.%06d [%d %s]", now/time.Second, (now % time.Second).Microseconds(), c.db.Index(), source)
	for _, arg := range redacted(c.spec.Name, args) {
		line = resp.AppendQuoted(append(line, ' '), arg)
	}
	for _, monitor := range s.monitors {
		monitor.push(func(w *reply.Writer) { w.Status(string(line)) })
	}
}

// redacted returns a request without its passwords, for others to see.
func redacted(commandName string, args [][]byte) [][]byte {
	var isSecret func(index int) bool
	switch commandName {
	case "auth":
		isSecret = func(int) bool { return true }
	case "hello":
		isSecret = func(i int) bool { return is(args[i-1], "auth") || i > 1 && is(args[i-2], "auth") }
	case "config|set":
		// Only what is known to be harmless is shown, since a password may follow a
		// misspelt name, or lack its quotes.
		table := new(settings.Settings).Table()
		isSecret = func(i int) bool {
			row := slices.IndexFunc(table, func(row settings.Setting) bool { return row.IsCalled(string(args[i-i%2])) })
			return i > 1 && (row < 0 || i%2 == 1 && table[row].IsSecret())
		}
	case "migrate":
		isSecret = func(i int) bool {
			return is(args[i-1], "auth") || is(args[i-1], "auth2") || i > 1 && is(args[i-2], "auth2")
		}
	default:
		return args
	}
	shown := slices.Clone(args)
	for index := 1; index < len(args); index++ {
		if isSecret(index) {
			shown[index] = []byte("(redacted)")
		}
	}
	return shown
}
