package introspect

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/slowlog"
	"keyway/proxy/internal/task"
)

const (
	// maxPostedBytes bounds the lines that wait for a monitor's loop, which the others can outrun.
	maxPostedBytes    = 32 << 20
	postOverheadBytes = 128
)

// Monitors are a pool's clients in MONITOR, on any loop. The zero value has none.
type Monitors struct {
	mutex   sync.Mutex                 // for writers
	clients atomic.Pointer[[]*Monitor] // nil if there are none
}

// Monitor is one of them.
type Monitor struct {
	client  task.Listener
	removed bool
	// postedBytes are on their way to its loop.
	postedBytes atomic.Int64
	overrun     atomic.Bool
}

// Any reports whether somebody monitors.
func (m *Monitors) Any() bool { return m.clients.Load() != nil }

func (m *Monitors) list() []*Monitor { return *cmp.Or(m.clients.Load(), new([]*Monitor)) }

// Add shows a client every command from now on.
func (m *Monitors) Add(client task.Listener) *Monitor {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	added := &Monitor{client: client}
	m.clients.Store(new(append(slices.Clone(m.list()), added)))
	return added
}

// Remove undoes [Monitors.Add], on the client's loop.
func (m *Monitors) Remove(monitor *Monitor) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	monitor.removed = true
	if rest := slices.DeleteFunc(slices.Clone(m.list()), func(other *Monitor) bool { return other == monitor }); len(rest) > 0 {
		m.clients.Store(&rest)
	} else {
		m.clients.Store(nil)
	}
}

// Show tells the monitors of a command that a client at an address has sent.
func (m *Monitors) Show(sender task.Session, address string, cmd *call.Call) {
	if cmd.Spec.Flags.Has(command.Admin) {
		return
	}
	if len(cmd.Encoded) > maxPostedBytes { // Its line would take several times as much.
		for _, monitor := range m.list() {
			monitor.client.Pool().Loop.Post(monitor.client.Disconnect)
		}
		return
	}
	now, words := sender.Pool().Loop.Now(), cmd.Words()
	line := fmt.Appendf(nil, "+%d.%06d [%d %s]", now.Unix(), now.Nanosecond()/1000, sender.State().Database, address)
	slowlog.Redact(cmd.Spec, words)
	for _, word := range words {
		line = resp.AppendQuoted(append(line, ' '), word)
	}
	line = append(line, "\r\n"...)
	for _, monitor := range m.list() {
		monitor.post(line)
	}
}

func (m *Monitor) post(line []byte) {
	loop, size := m.client.Pool().Loop, int64(len(line)+postOverheadBytes)
	if m.postedBytes.Load() > maxPostedBytes {
		if !m.overrun.Swap(true) {
			loop.Post(m.client.Disconnect)
		}
		return
	}
	m.postedBytes.Add(size)
	loop.Post(func() {
		if m.postedBytes.Add(-size); !m.removed && !m.overrun.Load() {
			m.client.Push(line)
		}
	})
}
