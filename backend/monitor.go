package backend

import (
	"fmt"
	"time"

	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

const errMonitorUsesKeys = resp.ServerError("ERR Replica can't interact with the keyspace")

func monitor(c *client, _ [][]byte) error {
	if !c.MayBlock() {
		return resp.ServerError("ERR MONITOR isn't allowed for DENY BLOCKING client")
	}
	if !c.monitoring {
		c.monitoring = true
		c.server.monitors = append(c.server.monitors, c)
		c.Reply.OK()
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
	now := s.clock.Unix()
	line := fmt.Appendf(nil, "%d.%06d [%d %s]", now/time.Second, (now % time.Second).Microseconds(), c.DB.Index(), source)
	for _, arg := range redacted(c.Spec.Name, args) {
		line = resp.AppendQuoted(append(line, ' '), arg)
	}
	for _, monitor := range s.monitors {
		monitor.push(func(w *reply.Writer) { w.Status(string(line)) })
	}
}
