package proxy

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// appendMiss appends what a read gets if its keys do not exist. It appends nothing for a
// command that never degrades. keys is how many the command has.
func appendMiss(dst []byte, cmd *call.Call, keys int, protocol resp.Protocol) []byte {
	switch cmd.Spec.Name {
	case "get", "hget":
		return resp.AppendNull(dst, protocol)
	case "mget":
		return appendNulls(dst, keys, protocol)
	case "hmget":
		return appendNulls(dst, len(cmd.Args)-2, protocol)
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
func (c *client) mayDegrade(cmd *call.Call) bool {
	return len(c.front.config.Traffic.CachePrefixes) > 0 && cmd.Spec.Flags.Has(command.ReadOnly) && !c.readsExactly()
}

func (f *frontend) isCache(key []byte) bool {
	return slices.ContainsFunc(f.config.Traffic.CachePrefixes, func(prefix string) bool {
		return len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix
	})
}

// prepareMiss lets a read of cache keys on one shard degrade.
func (r *request) prepareMiss(cmd *call.Call) {
	c := r.client
	if !cmd.Spec.Accepts(len(cmd.Args)) {
		return
	}
	keys := cmd.KeyIndexes()
	if len(keys) == 0 || !c.front.isCache(cmd.Args[keys[0]]) {
		return
	}
	owner := c.pool.Owner(cmd.Args[keys[0]])
	if slices.ContainsFunc(keys[1:], func(i int) bool { return !c.front.isCache(cmd.Args[i]) || c.pool.Owner(cmd.Args[i]) != owner }) {
		return
	}
	u := r.follow()
	if u.miss = appendMiss(u.miss[:0], cmd, len(keys), c.state.Protocol); len(u.miss) > 0 {
		u.cachedOn = owner
	}
}

// prepareMisses does the same for each part of a fan-out.
func (f *fanOut) prepareMisses(c *client, cmd *call.Call) {
	if cmd.Spec.Name != "mget" && cmd.Spec.Name != "exists" {
		return
	}
	f.protocol = c.state.Protocol
	for i, key := range f.keys {
		if c.front.isCache(cmd.Args[1+i]) {
			f.parts[key.part].cacheKeys++
		}
	}
}

// degrades reports, and counts, that a reply for cache keys gives way to a miss.
func degrades(s *pool.Shard, reply outcome.Reply) bool {
	if !s.Down || !reply.Failure.Unanswered() {
		return false
	}
	s.Stats.Degraded++
	return true
}
