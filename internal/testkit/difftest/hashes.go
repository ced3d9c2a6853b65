package difftest

import "math"

// fewRepeats keeps a negative count of random picks from being huge.
func fewRepeats(args []string) bool { return noIntegerIn(math.MinInt64+1, -10_000)(args) }

func hashFamily() family {
	return family{
		name:  "hash",
		audit: []form{{template: "HGETALL $it", rule: unorderedPairs}},
		forms: []form{
			{template: "(HSET|HMSET) $hash {$member ($member|$integer|$float)}", weight: 6},
			{template: "HSET $hash *{$name $member}"},
			{template: "HSETNX $hash $member $member"},
			{template: "(HGET|HEXISTS|HSTRLEN) $hash $member", weight: 3},
			{template: "HMGET $hash {$member}"},
			{template: "HDEL $hash ({$member}|*{$name})", weight: 3},
			{template: "(HLEN|HLEN|HLEN|DEL) $hash", weight: 2},
			{template: "HINCRBY $hash $member $integer", weight: 2},
			{template: "HINCRBYFLOAT $hash $member $float", weight: 2},
			{template: "HGETALL $hash", rule: unorderedPairs},
			{template: "(HKEYS|HVALS) $hash", rule: unordered},
			{template: "HRANDFIELD $hash [$index [WITHVALUES]]", rule: sameShape, safe: fewRepeats, weight: 2},
			{template: "HSCAN $hash 0 COUNT 100000 [MATCH $pattern]", rule: wholeScan(unorderedPairs), intact: true},
			{template: "HSCAN $hash $count [COUNT $count] [TYPE hash]", rule: sameKind},
		},
	}
}
