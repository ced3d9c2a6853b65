package proxy

import (
	"bytes"

	"keyway/internal/resp"
)

// cachedOverheadBytes is roughly what a reply costs to keep, beyond its bytes.
const cachedOverheadBytes = 96

// readCached answers from the loop's memory, or reads the original and keeps its reply.
func (c *client) readCached(by relief, key, encoded []byte, to receiver, part int) {
	w, view := c.pool.worker, by.view
	if view.cachedFor != by.generation {
		view.forgetReplies(w)
		view.cachedFor = by.generation
	}
	if reply, kept := view.replies[c.lane.protocol-resp.RESP2][string(encoded)]; kept {
		c.pool.stats.HotKeys.CacheReads++
		to.receive(part, reply)
		return
	}
	c.hot.viaOriginal |= view.bit()
	fill := &cacheFill{worker: w, relief: by, protocol: c.lane.protocol, request: string(encoded), to: to}
	c.linkTo(c.pool.owner(key)).ask(fill, part, false, encoded)
}

// cacheFill is a client's own read on its way into the cache.
type cacheFill struct {
	worker *worker
	relief
	protocol resp.Protocol
	request  string
	to       receiver
}

func (f *cacheFill) receive(part int, reply []byte) {
	w, view := f.worker, f.view
	p, replies := w.pools[view.pool], &view.replies[f.protocol-resp.RESP2]
	_, kept := (*replies)[f.request]
	size := len(f.request) + len(reply) + cachedOverheadBytes
	fits := p.cachedBytes+size <= p.heat.settings.CacheBytes/len(w.server.workers)
	switch {
	case kept || resp.IsError(reply) || view.cachedFor != f.generation:
	case !fits:
		p.stats.HotKeys.CacheRefusals++
	// A generation that still holds has held since before the read was sent.
	case f.generation.Holds(&view.gate, w.server.clock()):
		if *replies == nil {
			*replies = map[string][]byte{}
		}
		(*replies)[f.request] = bytes.Clone(reply)
		view.cachedBytes, p.cachedBytes = view.cachedBytes+size, p.cachedBytes+size
	}
	f.to.receive(part, reply)
}

func (v *hotView) forgetReplies(w *worker) {
	w.pools[v.pool].cachedBytes -= v.cachedBytes
	v.replies, v.cachedFor, v.cachedBytes = [2]map[string][]byte{}, nil, 0
}
