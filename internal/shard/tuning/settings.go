package tuning

import (
	"slices"
	"strings"
)

// The settings that Keyway treats by themselves.
const (
	Notifications  = "notify-keyspace-events"
	EvictionPolicy = "maxmemory-policy"
	// The slow log is the proxy's own, so no server is given these two.
	SlowerThan    = "slowlog-log-slower-than"
	SlowLogLength = "slowlog-max-len"
)

// settable leaves out all that reaches, secures or persists a server, and so all that a move or a failover changes.
var settable = []string{
	Notifications, SlowerThan, SlowLogLength,

	"hash-max-listpack-entries", "hash-max-listpack-value", "list-max-listpack-size", "list-compress-depth",
	"set-max-intset-entries", "set-max-listpack-entries", "set-max-listpack-value",
	"zset-max-listpack-entries", "zset-max-listpack-value",
	"hll-sparse-max-bytes", "stream-node-max-bytes", "stream-node-max-entries",

	EvictionPolicy, "maxmemory-samples", "maxmemory-eviction-tenacity", "lfu-log-factor", "lfu-decay-time",

	"lazyfree-lazy-eviction", "lazyfree-lazy-expire", "lazyfree-lazy-server-del", "lazyfree-lazy-user-del", "lazyfree-lazy-user-flush",

	"active-expire-effort", "activerehashing", "dynamic-hz", "hz",
	"activedefrag", "active-defrag-cycle-min", "active-defrag-cycle-max", "active-defrag-ignore-bytes",
	"active-defrag-max-scan-fields", "active-defrag-threshold-lower", "active-defrag-threshold-upper",

	"latency-monitor-threshold", "latency-tracking", "latency-tracking-info-percentiles", "loglevel",
}

// Find returns the name under which [Values] holds a setting, and whether a pool's clients may set it.
func Find(spelling string) (name string, found bool) {
	name = strings.ToLower(spelling)
	if !strings.HasPrefix(name, "set-") { // Redis knows the other types' settings by an older name too.
		name = strings.Replace(name, "-ziplist-", "-listpack-", 1)
	}
	return name, slices.Contains(settable, name)
}

// IsProxys reports whether a setting is the proxy's, and not the servers'.
func IsProxys(name string) bool { return name == SlowerThan || name == SlowLogLength }

// SuitsSharedServers reports whether one pool may set something on servers that hold another's keys too.
// Applications turn notifications on for themselves, and those change nobody's data.
func SuitsSharedServers(name string) bool { return name == Notifications || IsProxys(name) }
