package difftest

import "strings"

func stringFamily() family {
	modestOffset := noIntegerIn(100_000, 512<<20)
	return family{
		name: "string",
		words: words{
			"text": mostly(oneOf("ohmytext", "mynewtext", "abcabba", "cbabac", "a", ""), oneOf(strings.Repeat("xy", 150))),
			"huge": oneOf(strings.Repeat("z", 40_000)),
		},
		audit: []form{{template: "GET $it"}},
		forms: []form{
			{template: "SET $string ($member|$integer|$float|$text) [NX|XX] [GET] [KEEPTTL]", weight: 6},
			{template: "SET $string $member {nx|xx|get|keepttl}"},
			{template: "SET $string $huge; APPEND $string $member; GETRANGE $string -9 -1; SET $string $text", safe: modestOffset, intact: true},
			{template: "(GET|GETDEL|STRLEN) $string", weight: 3},
			{template: "(GETSET|SETNX|APPEND) $string ($member|$text)", weight: 3},
			{template: "MGET {$string|$key}"},
			{template: "(MSET|MSETNX) {$string $member}", weight: 2},
			{template: "(GETRANGE|SUBSTR) $string $index $index", weight: 2},
			{template: "SETRANGE $string ($count|$index|536870912) $member", safe: modestOffset, weight: 2},
			{template: "(INCR|DECR) $string", weight: 2},
			{template: "(INCRBY|DECRBY) $string $integer", weight: 2},
			{template: "INCRBYFLOAT $string $float", weight: 3},
			{template: "LCS $string $string [LEN] [IDX] [MINMATCHLEN $index] [WITHMATCHLEN]", weight: 2},
		},
	}
}
