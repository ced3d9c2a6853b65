package difftest

func listFamily() family {
	return family{
		name:  "list",
		audit: []form{{template: "LRANGE $it 0 -1"}},
		forms: []form{
			{template: "(LPUSH|RPUSH) $list {$member}", weight: 8},
			{template: "(LPUSH|RPUSH) $list *{$name|$number}; LTRIM $list 0 300"},
			{template: "(LPUSHX|RPUSHX) $list {$member}"},
			{template: "(LPOP|RPOP) $list [$count]", weight: 3},
			{template: "LLEN $list"},
			{template: "LINDEX $list $index"},
			{template: "LRANGE $list $index $index", weight: 2},
			// Redis cuts LSET's index to 32 bits, and so takes some that are out of range.
			{template: "LSET $list $index $member", safe: func(args []string) bool { return len(args) < 3 || len(args[2]) < 10 }},
			{template: "LINSERT $list (BEFORE|AFTER) $member $member", weight: 2},
			{template: "LREM $list $index $member", weight: 2},
			{template: "LTRIM $list $index $index"},
			{template: "LPOS $list $member [RANK $index] [COUNT $count] [MAXLEN $count]", weight: 3},
			{template: "RPOPLPUSH $list $list"},
			{template: "LMOVE $list $list (LEFT|RIGHT) (LEFT|RIGHT)", weight: 2},
			{template: "LMPOP #{$list} (LEFT|RIGHT) [COUNT $count]", weight: 2},
			{template: "(BLPOP|BRPOP) {$list} $timeout", safe: briefWait(-1)},
			{template: "(BRPOPLPUSH $list $list|BLMOVE $list $list (LEFT|RIGHT) (LEFT|RIGHT)) $timeout", safe: briefWait(-1)},
			{template: "BLMPOP $timeout #{$list} (LEFT|RIGHT) [COUNT $count]", safe: briefWait(1)},
		},
	}
}
