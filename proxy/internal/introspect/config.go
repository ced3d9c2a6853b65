package introspect

import (
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/glob"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/tuning"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// ownSettings are those in which the proxy, not a shard, is the server.
func (s Server) ownSettings(p *pool.Pool) map[string]string {
	settings := map[string]string{
		"bind": "", "port": "0", "unixsocket": "", "cluster-enabled": "no",
		"timeout":            strconv.Itoa(int(math.Ceil(p.Config.Traffic.IdleTimeout.Seconds()))),
		tuning.SlowerThan:    strconv.FormatInt(s.SlowLog.SlowerThanMicroseconds.Load(), 10),
		tuning.SlowLogLength: strconv.FormatInt(s.SlowLog.Length.Load(), 10),
	}
	if tcp, ok := s.Address.(*net.TCPAddr); ok {
		settings["bind"], settings["port"] = tcp.IP.String(), strconv.Itoa(tcp.Port)
	} else {
		settings["unixsocket"] = s.Address.String()
	}
	if p.Config.MaxClients > 0 {
		settings["maxclients"] = strconv.Itoa(p.Config.MaxClients)
	}
	if p.HasOneDatabase() || p.IsCluster {
		settings["databases"] = "1"
	}
	return settings
}

// GetConfig answers with one shard's settings, under the proxy's own and without secrets.
func (s Server) GetConfig(t *task.Task, cmd *call.Call) outcome.Reply {
	replies := t.Broadcast(cmd.Words()...)
	first := slices.IndexFunc(replies, outcome.Value.Succeeded)
	if first < 0 {
		return replies.Best()
	}
	settings := map[string]string{}
	for pair := range slices.Chunk(replies[first].Elements, 2) {
		name, value := pair[0].String(), pair[len(pair)-1].String()
		if strings.Contains(name, "pass") || strings.HasSuffix(name, "auth") {
			value = ""
		}
		settings[name] = value
	}
	if _, asked := settings["maxmemory"]; asked {
		var limits []string
		for _, reply := range replies[first:] {
			if limit, found := reply.Field("maxmemory"); found {
				limits = append(limits, limit.String())
			}
		}
		settings["maxmemory"] = strconv.FormatInt(totalLimit(limits), 10)
	}
	for name, value := range s.ownSettings(t.Pool()) {
		if slices.ContainsFunc(cmd.Args[2:], func(pattern []byte) bool { return glob.Match(pattern, []byte(name), true) }) {
			settings[name] = value
		}
	}
	reply := resp.AppendMapHeader(nil, t.State().Protocol, len(settings))
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		reply = resp.AppendStrings(reply, name, settings[name])
	}
	return outcome.Of(reply)
}

// totalLimit adds up the shards' limits, of which 0 means none.
func totalLimit(limits []string) (total int64) {
	for _, text := range limits {
		limit, _ := strconv.ParseInt(text, 10, 64)
		if limit == 0 {
			return 0
		}
		total += limit
	}
	return total
}
