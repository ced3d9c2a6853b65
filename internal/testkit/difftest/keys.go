package difftest

import "keyway/internal/redis/rdb"

func keyFamily() family {
	return family{
		name: "keys",
		words: words{
			"db":      mostly(between(0, 2), oneOf("15", "16", "-1")),
			"type":    oneOf("string", "LIST", "hash", "set", "zset", "nosuch"),
			"payload": payload,
		},
		audit: []form{{template: "TYPE $it"}},
		forms: []form{
			{template: "SET $keys $member", weight: 2},
			{template: "(DEL|UNLINK) $key [$key]"},
			{template: "(EXISTS|TOUCH) {$key}"},
			{template: "TYPE $key"},
			{template: "(RENAME|RENAMENX) $key ($keys|$key)"},
			{template: "COPY $key ($keys|$key) [REPLACE]"},
			{template: "COPY $key $key DB $db [REPLACE]"},
			{template: "MOVE $key $db"},
			{template: "SELECT $db; DBSIZE; [FLUSHDB [SYNC|ASYNC]|...]; SELECT 0", intact: true},
			{template: "SWAPDB $db $db; EXISTS {$key}"},
			{template: "KEYS $pattern", rule: unordered},
			{template: "RANDOMKEY", rule: sameShape},
			{template: "SCAN 0 COUNT 100000 [MATCH $pattern] [TYPE $type]", rule: wholeScan(unordered), intact: true},
			{template: "SCAN ($count|$member) [COUNT $count] [MATCH $pattern]", rule: sameKind},
			{template: "DUMP $key", rule: sameShape},
			{template: "RESTORE $keys (0|$later|-1) ($payload|$member) [REPLACE] [ABSTTL] [IDLETIME $index] [FREQ $index]", safe: lasting, weight: 2},
			{template: "OBJECT (REFCOUNT|IDLETIME|FREQ|ENCODING|NOSUCH) $key", rule: sameShape},
			{template: "MEMORY USAGE $key [SAMPLES $index]", rule: sameShape},
		},
	}
}

// payload is a sealed string or list. An empty list is no value.
func payload(s *source) string {
	return string(rdb.Seal(func(w *rdb.Writer) rdb.Type {
		length := s.IntN(5)
		if length == 1 {
			w.String([]byte(s.word("member")))
			return rdb.TypeString
		}
		w.Length(uint64(length))
		for range length {
			w.String([]byte(s.word("member")))
		}
		return rdb.TypeList
	}))
}
