package proxy

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"keyway/internal/command"
	"keyway/internal/resp"
	"keyway/proxy/internal/slowlog"
)

// monitors are a pool's clients in MONITOR, on any loop.
type monitors struct {
	mutex   sync.Mutex                // for writers
	clients atomic.Pointer[[]*client] // nil if there are none
}

func (m *monitors) edit(change func([]*client) []*client) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	var clients []*client
	if present := m.clients.Load(); present != nil {
		clients = slices.Clone(*present)
	}
	if clients = change(clients); len(clients) == 0 {
		m.clients.Store(nil)
	} else {
		m.clients.Store(&clients)
	}
}

func (c *client) startMonitoring(call) []byte {
	if !c.monitoring {
		c.monitoring = true
		c.pool.monitors.edit(func(clients []*client) []*client { return append(clients, c) })
	}
	return replyOK
}

func (c *client) stopMonitoring() {
	if c.monitoring {
		c.monitoring = false
		c.pool.monitors.edit(func(clients []*client) []*client {
			return slices.DeleteFunc(clients, func(other *client) bool { return other == c })
		})
	}
}

// showTo tells the monitors of a command that the client has sent.
func (c *client) showTo(monitors []*client, cmd call) {
	if cmd.spec.Flags.Has(command.Admin) || c.parser.Guest {
		return
	}
	now, words := c.pool.worker.loop.Now(), cmd.words()
	line := fmt.Appendf(nil, "+%d.%06d [%d %s]", now.Unix(), now.Nanosecond()/1000, c.lane.database, c.address())
	slowlog.Redact(cmd.spec, words)
	for _, word := range words {
		line = resp.AppendQuoted(append(line, ' '), word)
	}
	line = append(line, "\r\n"...)
	for _, monitor := range monitors {
		monitor.pool.worker.loop.Post(func() {
			if monitor.monitoring {
				monitor.push(line)
			}
		})
	}
}
