package proxy

import (
	"fmt"
	"maps"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/command"
	"keyway/internal/glob"
	"keyway/internal/resp"
	"keyway/proxy/internal/slowlog"
)

const (
	settingSlowerThan    = "slowlog-log-slower-than"
	settingSlowLogLength = "slowlog-max-len"
	settingNotifications = "notify-keyspace-events"
)

// ownSettings are those in which the proxy, not a shard, is the server.
func (p *pool) ownSettings() map[string]string {
	settings := map[string]string{
		"bind": "", "port": "0", "unixsocket": "", "cluster-enabled": "no",
		"timeout":            strconv.Itoa(int(math.Ceil(p.config.Traffic.IdleTimeout.Seconds()))),
		settingSlowerThan:    strconv.FormatInt(p.slowLog.SlowerThanMicroseconds.Load(), 10),
		settingSlowLogLength: strconv.FormatInt(p.slowLog.Length.Load(), 10),
	}
	if tcp, ok := p.listener.Load().Addr().(*net.TCPAddr); ok {
		settings["bind"], settings["port"] = tcp.IP.String(), strconv.Itoa(tcp.Port)
	} else {
		settings["unixsocket"] = p.listener.Load().Addr().String()
	}
	if p.config.MaxClients > 0 {
		settings["maxclients"] = strconv.Itoa(p.config.MaxClients)
	}
	if p.config.Database != 0 || p.cluster != nil {
		settings["databases"] = "1"
	}
	return settings
}

// getConfig answers with one shard's settings, under the proxy's own and without secrets.
func (t *task) getConfig(cmd call) []byte {
	replies := t.broadcast(cmd.words()...)
	first := slices.IndexFunc(replies, succeeded)
	if first < 0 {
		return bestReply(replies)
	}
	settings := map[string]string{}
	for pair := range slices.Chunk(replies[first].Elements, 2) {
		name, value := pair[0].String(), pair[len(pair)-1].String()
		if strings.Contains(name, "pass") || strings.HasSuffix(name, "auth") {
			value = ""
		}
		settings[name] = value
	}
	if count, _ := strconv.ParseInt(settings["databases"], 10, 64); t.pool.reserves(count - 1) {
		settings["databases"] = strconv.FormatInt(count-1, 10)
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
	for name, value := range t.pool.ownSettings() {
		if slices.ContainsFunc(cmd.args[2:], func(pattern []byte) bool { return glob.Match(pattern, []byte(name), true) }) {
			settings[name] = value
		}
	}
	reply := resp.AppendMapHeader(nil, t.lane.protocol, len(settings))
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		reply = appendStrings(reply, name, settings[name])
	}
	return reply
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

// setConfig takes only the proxy's slow log settings, and keyspace notifications,
// which frameworks turn on for themselves.
func (t *task) setConfig(cmd call) []byte {
	if len(cmd.args)%2 != 0 {
		return errorReply(command.WrongArity(cmd.spec).Error())
	}
	numbers := map[string]int64{}
	var onShards []string
	for pair := range slices.Chunk(cmd.args[2:], 2) {
		switch name := strings.ToLower(string(pair[0])); name {
		case settingNotifications:
			onShards = []string{"CONFIG", "SET", name, string(pair[1])}
		case settingSlowerThan, settingSlowLogLength:
			number, ok := resp.ParseInt(pair[1])
			if !ok || number < -1 || name == settingSlowLogLength && (number < 0 || number > slowlog.MaxLength) {
				return errorReply(fmt.Sprintf("ERR CONFIG SET failed (possibly related to argument '%s') - "+
					"argument must be an integer in its range", name))
			}
			numbers[name] = number
		default:
			return errorReply(errorRefused(cmd.spec) + "; only " + settingNotifications + " and the slowlog settings can be set here")
		}
	}
	if onShards != nil {
		if reply := mergeChanges(t.broadcast(onShards...)); resp.IsError(reply) {
			return reply
		}
	}
	if number, set := numbers[settingSlowerThan]; set {
		t.pool.slowLog.SlowerThanMicroseconds.Store(number)
	}
	if number, set := numbers[settingSlowLogLength]; set {
		t.pool.slowLog.Length.Store(number)
	}
	return replyOK
}
