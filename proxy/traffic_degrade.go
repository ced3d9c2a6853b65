package proxy

import (
	"slices"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// appendMiss appends what a read gets if its keys do not exist. It appends nothing for a
// command that never degrades. keys is how many the command has.
func appendMiss(dst []byte, cmd call, keys int, protocol resp.Protocol) []byte {
	switch cmd.spec.Name {
	case "get", "hget":
		return resp.AppendNull(dst, protocol)
	case "mget":
		return appendNulls(dst, keys, protocol)
	case "hmget":
		return appendNulls(dst, len(cmd.args)-2, protocol)
	case "hgetall":
		return resp.AppendMapHeader(dst, protocol, 0)
	case "exists":
		return resp.AppendInt(dst, 0)
	case "ttl", "pttl":
		return resp.AppendInt(dst, -2)
	}
	return dst
}

func appendNulls(dst []byte, count int, protocol resp.Protocol) []byte {
	dst = resp.AppendArrayHeader(dst, count)
	for range count {
		dst = resp.AppendNull(dst, protocol)
	}
	return dst
}

// mayDegrade leaves out a client that watches or tracks, which would rely on hearing
// of a change to what it has read.
func (c *client) mayDegrade(cmd call) bool {
	return len(c.pool.config.Traffic.CachePrefixes) > 0 && cmd.spec.Flags.Has(command.ReadOnly) && c.watch == nil && c.tracker == nil
}

func (p *pool) isCache(key []byte) bool {
	return slices.ContainsFunc(p.config.Traffic.CachePrefixes, func(prefix string) bool {
		return len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix
	})
}

// prepareMiss lets a read of cache keys on one shard degrade.
func (c *client) prepareMiss(r *request, cmd call) {
	if !cmd.spec.Accepts(len(cmd.args)) {
		return
	}
	keys := c.keyIndexes(cmd)
	if len(keys) == 0 || !c.pool.isCache(cmd.args[keys[0]]) {
		return
	}
	owner := c.pool.owner(cmd.args[keys[0]])
	if slices.ContainsFunc(keys[1:], func(i int) bool { return !c.pool.isCache(cmd.args[i]) || c.pool.owner(cmd.args[i]) != owner }) {
		return
	}
	terms := r.addTerms()
	if terms.miss = appendMiss(terms.miss[:0], cmd, len(keys), c.lane.protocol); len(terms.miss) > 0 {
		terms.cachedOn = owner
	}
}

// prepareMisses does the same for each part of a fan-out.
func (f *fanOut) prepareMisses(c *client, cmd call) {
	if cmd.spec.Name != "mget" && cmd.spec.Name != "exists" {
		return
	}
	f.protocol = c.lane.protocol
	for i, key := range f.keys {
		if c.pool.isCache(cmd.args[1+i]) {
			f.parts[key.part].cacheKeys++
		}
	}
}

func (f *fanOut) missOf(part *fanOutPart) []byte {
	return appendMiss(nil, call{spec: f.request.spec}, part.keys, f.protocol)
}

// degrades reports, and counts, that a reply for cache keys gives way to a miss.
func (s *shard) degrades(reply []byte) bool {
	if !s.down || !isShardFailure(reply) {
		return false
	}
	s.stats.Degraded++
	return true
}
