package backend_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// storeAndRedis is the store and Redis, which must answer alike.
type storeAndRedis struct{ store, redis *testkit.Conn }

func startBoth(t *testing.T) storeAndRedis {
	return storeAndRedis{testkit.Dial(t, storetest.Start(t)), testkit.Dial(t, testkit.StartRedis(t).Addr)}
}

func (w storeAndRedis) do(args ...string) { w.store.Expect(string(w.redis.Do(args...).Raw), args...) }

// collectionKind has the commands of one type of collection, without their key.
type collectionKind struct {
	add, remove func(element string) []string
	read        []string
}

func collectionKinds() map[string]collectionKind {
	with := func(words ...string) func(string) []string {
		return func(element string) []string { return append(slices.Clone(words), element) }
	}
	return map[string]collectionKind{
		"hash": {func(element string) []string { return []string{"HSET", element, "v"} }, with("HDEL"), []string{"HGETALL"}},
		"set":  {with("SADD"), with("SREM"), []string{"SORT", "ALPHA"}},
		"zset": {with("ZADD", "1"), with("ZREM"), []string{"ZRANGE", "0", "-1"}},
		"list": {with("RPUSH"), with("LREM", "1"), []string{"LRANGE", "0", "-1"}},
	}
}

func (w storeAndRedis) doAt(key string, command []string) {
	w.do(slices.Insert(slices.Clone(command), 1, key)...)
}

func (w storeAndRedis) compare(key string, kind collectionKind) {
	w.doAt(key, kind.read)
	w.do("TYPE", key)
	w.do("OBJECT", "ENCODING", key)
	w.do("EXPIRETIME", key)
}

// Two keys take turns, so that one would overwrite what the other had failed to copy.
func TestACollectionGrowsOutOfItsEntryAndShrinksBackIntoIt(t *testing.T) {
	t.Parallel()
	w := startBoth(t)
	for name, kind := range collectionKinds() {
		for _, change := range []func(string) []string{kind.add, kind.remove} {
			for number := range 50 {
				for _, key := range []string{name + "a", name + "b"} {
					w.doAt(key, change(strings.Repeat(key, 10)+strconv.Itoa(number)))
					w.do("EXPIREAT", key, "9000000000", "NX")
					w.compare(key, kind)
				}
			}
		}
	}
	storetest.AwaitInfo(t, w.store, "used_memory_dataset", 0)
}

func TestAValueRenamedToAKeyTooLongToBeInlineSharesNoMemory(t *testing.T) {
	t.Parallel()
	w, long := startBoth(t), strings.Repeat("k", 40_000)
	kinds := collectionKinds()
	kinds["string"] = collectionKind{add: func(text string) []string { return []string{"SET", text} }, read: []string{"GET"}}
	for _, kind := range kinds {
		w.doAt("short", kind.add("first"))
		w.do("RENAME", "short", long)
		w.doAt("other", kind.add("later"))
		w.doAt(long, kind.read)
		w.do("FLUSHALL")
	}
}

func TestOneCommandUsesManySmallCollectionsOrOneTwice(t *testing.T) {
	t.Parallel()
	w := startBoth(t)
	var sets, lists []string
	for number := range 30 {
		n := strconv.Itoa(number)
		sets, lists = append(sets, "set"+n), append(lists, "list"+n)
		w.do("SADD", "set"+n, n, "100")
	}
	w.do(slices.Concat([]string{"ZUNION", "30"}, sets, []string{"WITHSCORES"})...)
	w.do(slices.Concat([]string{"SUNIONSTORE", "set0"}, sets)...)
	w.do("SMOVE", "set0", "set0", "7")
	w.do("SMEMBERS", "set0")

	w.do("RPUSH", "list29", "a", "b", "c")
	for range 3 {
		w.do("LMOVE", "list29", "list29", "LEFT", "RIGHT")
		w.do(slices.Concat([]string{"LMPOP", "30"}, lists, []string{"LEFT"})...)
		w.do("LRANGE", "list29", "0", "-1")
	}
}

func TestALongZAddThatChangesNothingStillChangesTheEncoding(t *testing.T) {
	t.Parallel()
	w := startBoth(t)
	w.do("ZADD", "z", "1", "a")
	w.do(append([]string{"ZADD", "z"}, slices.Repeat([]string{"1", "a"}, 200)...)...)
	w.do("OBJECT", "ENCODING", "z")
}

func TestSmallCollectionsAreUsedWithoutAllocating(t *testing.T) {
	allocationsEach := allocationMeter(t)
	for _, cycle := range [][]string{
		{"HSET h a x", "HSET h b y", "HEXISTS h a", "HDEL h a", "HDEL h b"},
		{"SADD s a", "SADD s b", "SISMEMBER s a", "SREM s a", "SREM s b"},
		{"SADD i 1", "SADD i 70000", "SISMEMBER i 1", "SREM i 1", "SREM i 70000"},
		{"ZADD z 1 a", "ZADD z 2 b", "ZCARD z", "ZREM z a", "ZREM z b"},
		{"RPUSH l a", "LPUSH l b", "LLEN l", "LREM l 1 a", "LREM l 1 b"},
	} {
		command := func(i int) []string { return strings.Fields(cycle[i%len(cycle)]) }
		if got := allocationsEach(len(":1\r\n"), command); got > allocationsPerRound {
			t.Errorf("%q allocates %.2f times for each command", cycle, got)
		}
	}
}
