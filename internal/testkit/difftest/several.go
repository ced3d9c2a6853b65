package difftest

// formsOfSeveralKeys are what a proxy must piece together from several shards. They draw on the words of every family.
func formsOfSeveralKeys() []form {
	const (
		anything  = "(+++|+++|...);"
		databases = "(SELECT $db|SELECT $db|MOVE $key $db|COPY $key $key DB $db [REPLACE]|SWAPDB $db $db|DBSIZE|+++|+++|...);"
		sorting   = "DEL $sorted; RPUSH $sorted {$digit}; [MSET {$weight $digit};] [HSET $record rank $digit;] " +
			"SORT $sorted [BY $lookup] [LIMIT $count $index] [{GET ($lookup|#)}] [DESC] [STORE $sort];"
		reading = "XGROUP CREATE $stream g 0 MKSTREAM; XGROUP CREATE $stream g 0 MKSTREAM; XADD $stream $fresh a 1; " +
			"XREADGROUP GROUP g $consumer [COUNT $count] [BLOCK 1] [NOACK] STREAMS $stream $stream (>|0) (>|0);"
		// Inside a transaction these do not wait, whatever their timeout.
		blocking = "((BLPOP|BRPOP) {$list} 0|(BZPOPMIN|BZPOPMAX) {$zset} 0|BRPOPLPUSH $list $list 0|BLMOVE $list $list LEFT RIGHT 0|" +
			"BLMPOP 0 #{$list} LEFT|BZMPOP 0 #{$zset} MAX|XREAD BLOCK 0 STREAMS $stream $stream $after $after|RPUSH $list $member|ZADD $zset $score $member);"
	)
	forms := []form{
		{template: "+++", aged: true, rule: sameDeadline, weight: 100},
		{template: "MULTI; {" + anything + "} EXEC", aged: true, rule: sameDeadline, weight: 50},
		{template: "WATCH {$key}; [+++;] [WATCH {$key};] MULTI; {" + anything + "} EXEC", weight: 25},
		{template: "[WATCH {$key};] [SELECT $db; [WATCH {$key};] [+++;]] MULTI; {" + databases + "} [{" + databases + "}] EXEC; +++; SELECT 0", weight: 25},
		{template: "MULTI; SELECT (1|2); MSET {$string $member}; DBSIZE; FLUSHDB [SYNC|ASYNC|x]; +++; DBSIZE; [SELECT 0;] EXEC; SELECT 0", weight: 3},
		{template: "MULTI; {(PUBLISH $channel $member|SPUBLISH $channel $member|PING|ECHO $member|+++);} EXEC", weight: 5},
		{template: "MULTI; {" + blocking + "} EXEC", weight: 12},
		{template: resetErrno + "MULTI; " + sorting + " EXEC", weight: 8},
		{template: reading, weight: 4},
		{template: "MULTI; " + reading + " EXEC", weight: 4},
		{template: "MULTI; [RENAME $key $keys;] [SUNIONSTORE $set {$set};] (KEYS $pattern|(SINTER|SUNION|SDIFF) {$set}); [DEL {$keys};] EXEC", rule: inTransaction(unordered), weight: 8},
		{template: "MULTI; [RENAME $key $keys;] SCAN 0 COUNT 100000; [MSET {$keys $member};] EXEC", rule: inTransaction(wholeScan(unordered)), weight: 2},
		{template: "MULTI; [SELECT 3;] [MSET {$keys $member};] RANDOMKEY; SELECT 0; EXEC", rule: inTransaction(sameShape), weight: 2},
	}
	for i := range forms {
		forms[i].intact = true // The commands that they draw may be damaged.
	}
	return forms
}

func newerForms() []form {
	return []form{
		{template: "MSETEX #{$string $member} [NX|XX] [(EX|PX|EXAT|PXAT) $later|KEEPTTL] [NX|XX|KEEPTTL]", safe: expiresLate, weight: 12},
	}
}

// expiresLate is [lasting] for a command whose other arguments may be small numbers.
func expiresLate(args []string) bool {
	for _, option := range []string{"EX", "PX", "EXAT", "PXAT"} {
		if !noIntegerIn(1, distant-1)(valuesAfter(args, option)) {
			return false
		}
	}
	return true
}
