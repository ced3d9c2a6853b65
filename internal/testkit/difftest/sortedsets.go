package difftest

import (
	"math"
	"strconv"
)

func sortedSetFamily() family {
	score := mostly(oneOf("0", "1", "2", "3", "-1", "1.5", "0.1", "10", "inf", "-inf"), anyDouble)
	// Ranges by name mean something only where all scores are equal, so they have
	// a key of their own and are not damaged into using another.
	const lexical = "ZADD $lexical {0 $member}; "
	return family{
		name: "zset",
		words: words{
			"score": score,
			"bound": func(s *source) string { return oneOf("", "", "(")(s) + mostly(score, s.words["float"])(s) },
			"edge": func(s *source) string {
				return mostly(oneOf("[", "(", "[", "(", "-", "+"), oneOf(""))(s) + oneOf("", "", "a", "b", "c", "1")(s)
			},
			"factor":  oneOf("1", "2", "0", "-1", "0.5", "inf"),
			"lexical": func(s *source) string { return s.prefix + "lexical" },
		},
		audit: []form{{template: "ZRANGE $it 0 -1 WITHSCORES"}},
		forms: []form{
			{template: "ZADD $zset {$score $member}", weight: 8},
			{template: "ZADD $zset *{$number $name}"},
			{template: "ZADD $zset [NX|XX] [GT|LT] [CH] ([INCR] ($score|$float) $member|{$score $member})", weight: 4},
			{template: "ZINCRBY $zset ($score|$float) $member", weight: 2},
			{template: "ZREM $zset ({$member}|*{$name})", weight: 2},
			{template: "ZCARD $zset"},
			{template: "ZSCORE $zset $member"},
			{template: "ZMSCORE $zset {$member}"},
			{template: "(ZRANK|ZREVRANK) $zset ($member|$name) [WITHSCORE]", weight: 2},
			{template: "(ZCOUNT|ZCOUNT|ZREMRANGEBYSCORE) $zset $bound $bound", weight: 2},
			{template: "ZREMRANGEBYRANK $zset $index $index"},
			{template: "(ZRANGE|ZREVRANGE) $zset $index $index [WITHSCORES] [REV|LIMIT 0 -1|LIMIT 1 1]", weight: 3},
			{template: "ZRANGE $zset $bound $bound BYSCORE [REV] [LIMIT $index $index] [WITHSCORES]", weight: 3},
			{template: "(ZRANGEBYSCORE|ZREVRANGEBYSCORE) $zset $bound $bound [WITHSCORES] [LIMIT $count $count]", weight: 3},
			{template: "ZRANGESTORE $zset $zset ($index $index|$bound $bound BYSCORE [LIMIT $count $count]) [REV]", weight: 2},
			{template: lexical + "(ZRANGEBYLEX|ZREVRANGEBYLEX) $lexical $edge $edge [LIMIT $count $count]", intact: true, weight: 2},
			{template: lexical + "(ZRANGE|ZRANGESTORE $zset) $lexical $edge $edge BYLEX [REV] [LIMIT $count $count] [WITHSCORES]", intact: true, weight: 2},
			{template: lexical + "(ZLEXCOUNT|ZREMRANGEBYLEX) $lexical $edge $edge", intact: true, weight: 2},
			{template: "(ZPOPMIN|ZPOPMAX) $zset [$count]", weight: 2},
			{template: "ZMPOP #{$zset} (MIN|MAX) [COUNT $count]"},
			{template: "(BZPOPMIN|BZPOPMAX) {$zset} $timeout", safe: briefWait(-1)},
			{template: "BZMPOP $timeout #{$zset} (MIN|MAX) [COUNT $count]", safe: briefWait(1)},
			{template: "(ZUNION|ZINTER) #{$zset|$zset|$set} [WEIGHTS ={$factor}] [AGGREGATE (SUM|MIN|MAX)] [WITHSCORES]", weight: 3},
			{template: "(ZUNIONSTORE|ZINTERSTORE) $zset #{$zset|$zset|$set} [WEIGHTS ={$factor}] [AGGREGATE (SUM|MIN|MAX)]", weight: 2},
			{template: "(ZDIFF|ZDIFFSTORE $zset) #{$zset|$zset|$set} [WITHSCORES]", weight: 2},
			{template: "ZINTERCARD #{$zset|$set} [LIMIT $count]"},
			{template: "ZRANDMEMBER $zset [$index [WITHSCORES]]", rule: sameShape, safe: fewRepeats},
			{template: "ZSCAN $zset 0 COUNT 100000 [MATCH $pattern]", rule: wholeScan(unorderedPairs), intact: true},
			{template: "ZSCAN $zset $count [COUNT $count]", rule: sameKind},
		},
	}
}

// anyDouble has few digits and any magnitude, to try every way of printing one.
func anyDouble(s *source) string {
	digits := float64(s.IntN(2_000_000)-1_000_000) / math.Pow10(s.IntN(7))
	return strconv.FormatFloat(digits, 'f', -1, 64) + "e" + between(-25, 25)(s)
}
