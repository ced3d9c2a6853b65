package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

// writeDirectly fills a server as fill does, with keys of another prefix.
func writeDirectly(t *testing.T, address, prefix string, count int) (keys []string) {
	c := testkit.Dial(t, address)
	defer c.Close()
	command := []string{"MSET"}
	for i := range count {
		keys = append(keys, fmt.Sprint(prefix, i))
		command = append(command, keys[i], padded(keys[i]))
	}
	c.Expect(ok, command...)
	return keys
}

// keyOf returns a key that a shard owns.
func (k *keyway) keyOf(shard, prefix string) string {
	for i := 0; ; i++ {
		location, err := k.admin().Locate(k.t.Context(), "", fmt.Sprint(prefix, i))
		if must(k.t, err); location.Shard == shard {
			return fmt.Sprint(prefix, i)
		}
	}
}

func TestAMoveStopsAtMisplacedKeysAndRehomeBringsThemBack(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b, c := start(t), start(t), start(t)
		k := startKeyway(t, shardsOn(a, b))
		keys := append(fill(k.dial(), 500), writeDirectly(t, a.Addr, "direct:", 1000)...)
		hidden := len(keys) - len(matching(k.dial(), "*"))
		for _, move := range [][]string{{"shard", "add", "c", c.Addr}, {"shard", "remove", "a"}, {"shard", "remove", "b"}} {
			k.refuseEvenAsDryRun(move, fmt.Sprintf(`%d on shard "a" (such as "direct:`, hidden), "keyway rehome")
			expectEqual(t, keysOn(t, a.Addr)+keysOn(t, b.Addr), int64(len(keys)))
			expectEqual(t, keysOn(t, c.Addr), 0)
		}
		expectIn(t, k.operate("rehome", "--dry-run"), strconv.Itoa(hidden))
		expectIn(t, k.operate("rehome"), fmt.Sprint(hidden, " brought to their owners"))
		expectIn(t, k.operate("rehome"), "no key is misplaced")
		k.operate("shard", "add", "c", c.Addr)
		k.expectOnly(keys)
	})
}

func TestAnEmbeddedShardIsNotRemovedWithAMisplacedKeyInAnyDatabase(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 2")
	key, direct := k.keyOf("shard-0", "line\nbreak"), testkit.Dial(t, k.pool().Shards[1].Address)
	direct.Expect(ok, "SELECT", "3")
	direct.Expect(ok, "SET", key, "v")
	direct.Close()
	k.refuseEvenAsDryRun([]string{"shard", "remove", "shard-1"}, fmt.Sprintf("%q in database 3", key))
	k.operate("rehome")
	k.operate("shard", "remove", "shard-1")
	c := k.dial()
	c.Expect(ok, "SELECT", "3")
	c.Expect(bulk("v"), "GET", key)
}

func TestAKeyMisplacedDuringTheCopyStopsTheMove(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, target := start(t), start(t)
		k := startKeyway(t, shardsOn(a, start(t)))
		fill(k.dial(), 2000)
		key := k.keyOf("b", "late")
		k.operate("shard", "add", "c", target.Addr, "--bandwidth", "30kb", "--detach")
		k.awaitCopying()
		doOn(t, a, "SET", key, "v")
		k.refuse([]string{"wait"}, key, "keyway rehome")
		expectEqual(t, keysOn(t, target.Addr), 0)
		expectEqual(t, doOn(t, a, "GET", key), bulk("v"))
	})
}

// editRecord restarts a proxy that works alone with a changed record.
func (k *keyway) editRecord(pool string, edit func(*state.Record)) {
	k.awaitLabels()
	k.Kill()
	path := filepath.Join(k.dir, "keyway-data", "state", "main.json")
	var record state.Record
	decode(k.t, readFile(k.t, path), &record)
	record.Serial++
	edit(&record)
	text, err := json.Marshal(record)
	must(k.t, err, os.WriteFile(path, text, 0o600))
	k.start(k.poolFlags(pool)...)
}

// The shard a is as if it had been away during its sweep.
func TestASweepDeletesOnlyWhatItsMoveLeft(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b := start(t), start(t)
		pool := shardsOn(a, b)
		k := startKeyway(t, pool)
		former := k.record().Placement
		k.operate("shard", "add", "c", start(t).Addr)
		leftover, misplaced := k.keyOf("c", "old"), k.keyOf("b", "direct")
		for i := 0; former.Shard([]byte(leftover)) != 0; i++ {
			leftover = k.keyOf("c", fmt.Sprint("old", i))
		}
		doOn(t, a, "MSET", leftover, "deleted since", misplaced, "v")

		k.editRecord(pool, func(r *state.Record) { r.Strays = []string{"a"} }) // As in version 3.
		k.refuse([]string{"shard", "remove", "c"}, `2 on shard "a"`)
		expectEqual(t, keysOn(t, a.Addr), 2)

		k.editRecord(pool, func(r *state.Record) { r.Strays, r.Former = []string{"a"}, former })
		k.refuse([]string{"shard", "remove", "c"}, `1 on shard "a" (such as "`+misplaced)
		k.operate("rehome")
		k.dial().Expect("*1\r\n"+bulk(misplaced), "KEYS", "*")

		doOn(t, a, "SET", leftover, "deleted since")
		k.editRecord(pool, func(r *state.Record) { r.Strays, r.Former = []string{"a"}, former })
		k.operate("shard", "remove", "c")
		k.dial().Expect("*1\r\n"+bulk(misplaced), "KEYS", "*")
	})
}

func TestTheLeftoversOfALostTargetAreNotSwept(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b := start(t), start(t)
		k := startKeyway(t, shardsOn(a))
		former := k.record().Placement
		k.operate("shard", "add", "b", b.Addr)
		b.Kill()
		keys := writeDirectly(t, a.Addr, "user:", 100)
		k.editRecord(shardsOn(a), func(r *state.Record) { r.Strays, r.Former = []string{"a"}, former })
		k.operate("shard", "replace", "b", start(t).Addr)
		k.operate("rehome")
		k.expectOnly(keys)
	})
}

func TestAnAbortedMoveLeavesAKeyThatItDidNotCopy(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		k, target := startKeyway(t, shardsOn(start(t), start(t))), start(t)
		fill(k.dial(), 10_000)
		k.operate("shard", "add", "c", target.Addr, "--bandwidth", "10kb", "--detach")
		k.awaitCopying()
		theirs := writeDirectly(t, target.Addr, "direct:", 100)
		k.operate("abort")
		if left := keysOn(t, target.Addr); left < 50 || left > int64(len(theirs)) {
			t.Errorf("the target has %d keys", left)
		}
	})
}

func TestRehomeKeepsEveryTypeAndExpiryAndNeverReplacesAKey(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b := start(t), start(t, "--save", "3600 1")
		k := startKeyway(t, shardsOn(a, b))
		tag, c := "{"+k.keyOf("b", "t")+"}", k.dial()
		const fillAll = "for i = 1, ARGV[1] do redis.call('HSET', KEYS[1], i, i) redis.call('RPUSH', KEYS[2], i) redis.call('ZADD', KEYS[3], i, i) end"
		doOn(t, a, "EVAL", fillAll, "3", tag+"hash", tag+"list", tag+"zset", "30000")
		doOn(t, a, "PEXPIREAT", tag+"hash", "4102444800000")
		doOn(t, a, "SET", tag+"text", "v", "PXAT", "4102444800001")
		doOn(t, a, "XADD", tag+"stream", "1-1", "f", "v")
		doOn(t, a, "SET", tag+"conflict", "misplaced")
		c.Expect(ok, "SET", tag+"conflict", "owned")
		// These are as a run leaves them that is cut short.
		twins := []string{"EVAL", fillAll, "3", tag + "twin1", tag + "twin2", tag + "twin3", "1000"}
		doOn(t, a, twins...)
		c.Do(twins...)
		doOn(t, b, "SET", tag+"text:__keyway__:copy:rehome:0:0", "half")

		var plan control.RehomePreview
		decode(t, k.operate("rehome", "--dry-run", "--drop", "--json"), &plan)
		if plan.Misplaced["a"].Keys != 9 || plan.Conflicts["a"].Keys != 1 || keysOn(t, a.Addr) != 9 {
			t.Errorf("the plan is %+v", plan)
		}
		k.refuseEvenAsDryRun([]string{"rehome"}, `1 on shard "a" (such as "`+tag+`conflict")`, "--drop")
		expectEqual(t, doOn(t, a, "KEYS", "*"), "*1\r\n"+bulk(tag+"conflict"))
		expectIn(t, k.operate("rehome", "--drop"), "1 dropped")

		b.Restart(t)
		awaitLoaded(t, b)
		k.awaitKeys(9)
		c.Expect(bulk("owned"), "GET", tag+"conflict")
		c.Expect(":4102444800000\r\n", "PEXPIRETIME", tag+"hash")
		c.Expect(":4102444800001\r\n", "PEXPIRETIME", tag+"text")
		c.Expect(":1\r\n", "XLEN", tag+"stream")
		for command, key := range map[string]string{"HLEN": "hash", "LLEN": "list", "ZCARD": "zset"} {
			c.Expect(":30000\r\n", command, tag+key)
		}
	})
}

func TestRehomeSwapsTheKeysOfShardsThatHaveNoRoomForBoth(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b := start(t), start(t)
		k := startKeyway(t, shardsOn(a, b))
		var keys []string
		for owner, server := range map[string]*testkit.Redis{"a": b, "b": a} {
			keys = append(keys, writeDirectly(t, server.Addr, "{"+k.keyOf(owner, "t")+"}", 30_000)...)
		}
		limit := func(room int) {
			for _, server := range []*testkit.Redis{a, b} {
				used, err := strconv.Atoi(infoOf(t, server)["used_memory"])
				must(t, err)
				doOn(t, server, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", strconv.Itoa(used+room))
			}
		}
		limit(800 << 10)
		k.refuseEvenAsDryRun([]string{"rehome"}, "lacks the memory")
		limit(4 << 20)
		k.operate("rehome")
		doOn(t, a, "CONFIG", "SET", "maxmemory", "0")
		doOn(t, b, "CONFIG", "SET", "maxmemory", "0")
		k.expectOnly(keys)
	})
}

func TestRehomeLosesNoWriteOfAFleetsClients(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a := start(t)
		f := startFleet(t, 2, shardsOn(a, start(t)))
		k, c := f.proxies[1], f.proxies[0].dial()
		keys := writeDirectly(t, a.Addr, "{"+k.keyOf("b", "t")+"}", 20_000)
		command, written := testkit.Start(t, k.operator("rehome", "--drop")), 0
		for ; !command.Exited() && written < len(keys); written++ {
			c.Expect(ok, "SET", keys[written], "the client's")
		}
		expectEqual(t, command.ExitCode(t), 0)
		expectEqual(t, strings.Count(string(c.Do(append([]string{"MGET"}, keys...)...).Raw), "the client's"), written)
		c.Expect(fmt.Sprintf(":%d\r\n", len(keys)), "DBSIZE")
		expectEqual(t, keysOn(t, a.Addr), 0)
	})
}
