package difftest

// Redis's SORT takes an errno left by an earlier number for its own.
const resetErrno = "INCRBYFLOAT $zero 0; "

func sortFamily() family {
	prefixed := func(choices ...string) func(*source) string {
		return func(s *source) string { return s.prefix + oneOf(choices...)(s) }
	}
	return family{
		name: "sort",
		words: words{
			"digit":  between(0, 5),
			"zero":   prefixed("zero"),
			"sorted": prefixed("sorted"),
			"weight": prefixed("weight0", "weight1", "weight2", "weight3"),
			"record": prefixed("record0", "record1", "record2"),
			"lookup": prefixed("weight*", "record*->rank", "record*->", "record*->none", "constant"),
		},
		audit: []form{{template: "LRANGE $it 0 -1"}},
		forms: []form{
			{template: "RPUSH $sort {$digit}; LTRIM $sort -9 -1", intact: true, weight: 2},
			{template: "SET $weight ($digit|$float); HSET $record rank $digit", intact: true},
			// A copy, since Redis leaves a sorted set in its large form afterwards.
			{template: resetErrno + "COPY ($sort|$list|$set|$zset) $sorted REPLACE; (SORT|SORT_RO) $sorted [LIMIT $index $index] [ASC|DESC] [ALPHA] [ASC|ALPHA|LIMIT 1|LIMIT x 1|STORE $sort]", intact: true, weight: 2},
			// Not BY with ALPHA, which leaves ties in no particular order.
			{template: resetErrno + "DEL $sorted; RPUSH $sorted {$digit}; SORT $sorted [BY $lookup] [LIMIT $count $index] [{GET ($lookup|#)}] [DESC] [STORE $sort]", intact: true, weight: 2},
			{template: resetErrno + "DEL $sorted; ZADD $sorted {$digit $digit}; SORT $sorted BY $lookup [LIMIT $count $index] [DESC]", intact: true},
			{template: resetErrno + "DEL $sorted; SADD $sorted {$digit}; SORT $sorted BY $lookup [DESC] STORE $sort", intact: true},
		},
	}
}
