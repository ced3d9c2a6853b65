package difftest

func setFamily() family {
	return family{
		name:  "set",
		audit: []form{{template: "SMEMBERS $it", rule: unordered}},
		forms: []form{
			{template: "SADD $set ({$member}|{$count})", weight: 8},
			{template: "SADD $set (*{$name}|*{$number})"},
			{template: "SREM $set ({$member}|*{$name|$number})", weight: 3},
			{template: "SCARD $set"},
			{template: "SISMEMBER $set $member"},
			{template: "SMISMEMBER $set {$member}"},
			{template: "SMEMBERS $set", rule: unordered},
			{template: "SMOVE $set $set $member", weight: 2},
			{template: "(SINTER|SUNION|SDIFF) {$set}", rule: unordered, weight: 3},
			{template: "(SINTERSTORE|SUNIONSTORE|SDIFFSTORE) $set {$set}", weight: 3},
			{template: "SINTERCARD #{$set} [LIMIT $count]", weight: 2},
			{template: "SPOP $set [$count]", rule: sameShape, then: deleteKey},
			{template: "SRANDMEMBER $set [$index]", rule: sameShape, safe: fewRepeats, weight: 2},
			{template: "SSCAN $set 0 COUNT 100000 [MATCH $pattern]", rule: wholeScan(unordered), intact: true},
			{template: "SSCAN $set $count [COUNT $count]", rule: sameKind},
		},
	}
}
