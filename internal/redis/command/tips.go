package command

import "strings"

// tips are Redis's hints for clients and proxies: whether a reply can be predicted, and in a
// Cluster which nodes get the command and how their replies become one. They are by command name.
var tips = func() map[string][]string {
	const (
		varies    = "nondeterministic_output "
		unordered = "nondeterministic_output_order "

		toNodes  = "request_policy:all_nodes "
		toShards = "request_policy:all_shards "
		toOwners = "request_policy:multi_shard "

		allSucceed = "response_policy:all_succeeded "
		summed     = "response_policy:agg_sum "
		special    = "response_policy:special "
	)
	byName := map[string][]string{}
	for hints, names := range map[string]string{
		varies: `dump hpttl hrandfield hscan httl lastsave migrate pttl spop srandmember sscan time ttl zrandmember zscan
			xadd xautoclaim xclaim xinfo|consumers xpending xtrim object|encoding object|freq object|idletime object|refcount
			client|info client|list cluster|bumpepoch cluster|count-failure-reports cluster|getkeysinslot cluster|info cluster|links
			cluster|myshardid cluster|nodes cluster|replicas cluster|shards cluster|slaves cluster|slots`,
		unordered: "command command|docs command|info command|list function|list hgetall hkeys hvals module|list sdiff sinter smembers sunion",

		toOwners:              "mget",
		toOwners + allSucceed: "mset msetex",
		toOwners + summed:     "del exists touch unlink",

		toShards + allSucceed:                        "flushall flushdb function|delete function|flush function|load function|restore memory|purge ping",
		toShards + summed:                            "dbsize",
		toShards + unordered:                         "keys",
		toShards + special + varies:                  "randomkey",
		toShards + "response_policy:agg_logical_and": "script|exists",
		toShards + "response_policy:agg_min":         "wait waitaof",
		toShards + "response_policy:one_succeeded":   "function|kill script|kill",
		varies + toShards + special:                  "function|stats info memory|doctor memory|malloc-stats memory|stats",
		varies + "request_policy:special " + special: "scan",

		toNodes + allSucceed: `acl|deluser acl|save acl|setuser client|setinfo client|setname config|resetstat config|rewrite config|set
			script|flush script|load slowlog|reset`,
		toNodes + summed:           "latency|reset",
		toNodes + varies:           "slowlog|get",
		toNodes + summed + varies:  "slowlog|len",
		varies + toNodes + special: "latency|doctor latency|graph latency|histogram latency|history latency|latest",
	} {
		for name := range strings.FieldsSeq(names) {
			byName[name] = strings.Fields(hints)
		}
	}
	return byName
}()
