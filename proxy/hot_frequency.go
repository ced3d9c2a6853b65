package proxy

import (
	"bytes"

	"keyway/hotkey"
	"keyway/internal/resp"
)

// objectFrequency serves redis-cli --hotkeys from the proxy's own counts, where
// the shards keep none.
func (c *client) objectFrequency(cmd call) verdict {
	owner := c.pool.owner(cmd.args[2])
	l := c.linkTo(owner)
	if l.congested() {
		return l.stall(c)
	}
	id := hotkey.ID{Name: hotkey.Name(cmd.args[2]), Database: c.lane.database}
	l.ask(&frequencyQuery{c.accept(cmd), owner.pool.heat, id}, 0, false, cmd.encoded)
	return taken
}

type frequencyQuery struct {
	request *request
	heat    *heat
	id      hotkey.ID
}

func (q *frequencyQuery) receive(_ int, reply []byte) {
	if q.heat.mode() != hotkey.Off && resp.IsError(reply) && bytes.Contains(reply, []byte("LFU")) {
		q.heat.mutex.Lock()
		reply = intReply(int64(q.heat.detector.Frequency(q.id)))
		q.heat.mutex.Unlock()
	}
	q.request.complete(reply)
}
