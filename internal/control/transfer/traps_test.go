package transfer_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/hotkey"
	"keyway/internal/control/transfer"
	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
)

func TestBigKeysMoveInChunksWhileTheyAreWritten(t *testing.T) {
	onBoth(t, redis8, redis7, func(t *testing.T, source, target server) {
		const elements = 20_000
		for _, form := range []string{"HSET hash f%d %[1]d", "RPUSH list element-%d", "SADD set m%d", "ZADD zset %d.1 m%[1]d", "XADD stream * n %d"} {
			source.fill(t, elements, func(i int) string { return fmt.Sprintf(form, i) })
		}
		source.run(t, "ZADD zset -inf low inf high", "EXPIRE hash 1000", "XGROUP CREATE stream g 0",
			"XREADGROUP GROUP g ann COUNT 5 STREAMS stream >", "XTRIM stream MAXLEN 19998")

		move := start(t, planFor(t, source, byName, target))
		writes := 0
		testkit.Eventually(t, "the snapshot", func() bool {
			writes++
			source.run(t, "HINCRBY hash f7 1", fmt.Sprint("HDEL hash f", 100+writes), "LPOP list", "SPOP set", "ZPOPMIN zset",
				"XREADGROUP GROUP g bob COUNT 1 STREAMS stream >", "XADD stream MAXLEN ~ 19000 LIMIT 100 * n last")
			return move.Progress().Phase == transfer.Following
		})
		must(t, move.Finish(patient(t)))
		expectMoved(t, source, byName, target)
		if target.calls("hset") < elements/1024 || target.calls("restore") != 1 || source.calls("dump") != 0 {
			t.Errorf("%d HSET, %d RESTORE and %d DUMP: only the stream should move whole, and nothing twice",
				target.calls("hset"), target.calls("restore"), source.calls("dump"))
		}
	})
}

func TestAnInterruptedMoveOfABigHashCanStartAgain(t *testing.T) {
	onBoth(t, redis7, redis7, func(t *testing.T, source, target server) {
		source.fill(t, 30_000, func(i int) string { return fmt.Sprintf("HSET hash field%d %[1]d", i) })
		plan := planFor(t, source, byName, target)
		plan.BytesPerSecond = 100 << 10
		move := start(t, plan)
		testkit.Eventually(t, "the first chunk", func() bool { return target.Do("HLEN", "hash").Int > 0 })
		move.Close()
		if fields := target.Do("HLEN", "hash").Int; fields == 30_000 {
			t.Fatal("the bandwidth limit was ignored")
		}

		source.fill(t, 29_000, func(i int) string { return fmt.Sprint("HDEL hash field", i) })
		plan.BytesPerSecond = 0
		must(t, start(t, plan).Finish(patient(t)))
		expectMoved(t, source, byName, target)
	})
}

func TestWritesThatReachATargetAfterADeadlineAreNotLost(t *testing.T) {
	onBoth(t, redis8, redis8, func(t *testing.T, source, target server) {
		relay := testkit.NewRelay(t, target.address)
		plan := planFor(t, source, byName, target)
		plan.Targets[0].Address = relay.Addr
		move := follow(t, plan)

		var deadline int64
		for margin := int64(200); ; margin *= 2 { // A slow machine needs longer to write in time.
			deadline = source.nowMillis() + margin
			at := " " + strconv.FormatInt(deadline, 10)
			source.run(t, "DEL hash emptied list sum fading overwritten haunted", "SET extended 1 PXAT"+at, "SET counted 1 PXAT"+at, "SET renamed 1 PXAT"+at, "SET left 1 PXAT"+at,
				"HSET hash a 1 b 1", "HPEXPIREAT hash"+at+" FIELDS 1 a",
				"HSETEX emptied PXAT"+at+" FIELDS 1 a 1", "EXPIRE emptied 1000",
				"HSETEX fading PXAT"+at+" FIELDS 1 a 1", "HSET overwritten old 1",
				"HSET haunted a 1", "EXPIRE haunted 1000", "HGETEX haunted EX 500 FIELDS 2 a ghost", "HPEXPIREAT haunted"+at+" FIELDS 1 a",
				"RPUSH list a b", "PEXPIREAT list"+at)
			must(t, move.CatchUp(patient(t)))
			relay.Stall()
			source.run(t, "PEXPIRE extended 1000000", "INCR counted", "HPERSIST hash FIELDS 1 a", "HSET emptied b 1",
				"LMOVE list sum LEFT LEFT", "COPY sum further REPLACE", "COPY renamed other REPLACE", "PERSIST other",
				"COPY fading overwritten REPLACE", "HSET overwritten b 1", "HSET haunted b 1")
			if source.nowMillis() < deadline {
				break
			}
			relay.Resume()
		}
		testkit.Eventually(t, "the deadline", func() bool { return target.nowMillis() > deadline })
		target.run(t, "HGET emptied a", "HGET fading a", "HGET haunted a") // This expires a field now, and its hash with it.
		source.run(t, "HGET fading a")
		relay.Resume()
		must(t, move.Finish(patient(t)))
		if keys := expectMoved(t, source, byName, target); keys != 8 {
			t.Errorf("%d keys are left, want 8", keys)
		}
	})
}

func TestKeysThatKeepExpiringNeverBecomeImmortal(t *testing.T) {
	onBoth(t, redis8, redis8, func(t *testing.T, source, target server) {
		random := rand.New(rand.NewPCG(1, 2))
		forms := []string{
			"SET s# 1 PX @", "INCR s#", "PEXPIRE s# @", "PERSIST s#", "GETEX s# PX @", "COPY s# s# DB 1 REPLACE",
			"RPUSH l# x", "PEXPIRE l# @", "LMOVE l# l# LEFT RIGHT", "LMOVE stay# l# LEFT RIGHT", "RPUSH stay# y", "SUNIONSTORE l# none",
			"HINCRBY h# f# 1", "HPEXPIRE h# @ FIELDS 1 f#", "HPEXPIRE h# @ GT FIELDS 2 f# f#", "HSETEX h# PX @ FIELDS 1 f# 1",
			"HPERSIST h# FIELDS 1 f#", "PEXPIRE h# @", "HSET h# f# 5", "COPY h# copy# REPLACE", "HINCRBY copy# f# 1",
		}
		if source.Do("MSETEX", "1", "s0", "1").Err() == nil {
			forms = append(forms, "MSETEX 2 s# 1 s# 2 PX @")
		}
		write := func(int) string {
			line := strings.Replace(forms[random.IntN(len(forms))], "@", strconv.Itoa(1+random.IntN(4)), 1)
			line = strings.Replace(line, "#", strconv.Itoa(random.IntN(30)), 1)
			for strings.Contains(line, "#") {
				line = strings.Replace(line, "#", strconv.Itoa(random.IntN(3)), 1)
			}
			return line
		}
		source.fill(t, 1000, write)
		move := start(t, planFor(t, source, byName, target))
		for range 15 {
			for range 20 {
				source.fill(t, 100, write)
			}
			must(t, move.Finish(patient(t)))
			quiet := source.nowMillis() + 5
			testkit.Eventually(t, "the last deadline", func() bool { return source.nowMillis() > quiet })
			for _, s := range []server{source, target} { // Reading a hash drops its expired fields.
				for _, key := range texts(s.Do("KEYS", "*")) {
					s.Do("HMGET", key, "f0", "f1", "f2")
				}
			}
			expectMoved(t, source, byName, target)
			must(t, move.CatchUp(patient(t)))
		}
	})
}

func TestCommandsThatSpanMovingAndStayingKeys(t *testing.T) {
	onBoth(t, redis7, redis7, func(t *testing.T, source, target server) {
		source.run(t, "RPUSH stay-list 3 1 2", "SET stay-1 one", "SET leaving x", "SET gone x", "SET elsewhere x", "SADD stay-set a b", "SADD set c")
		move := follow(t, planFor(t, source, byName, target))

		source.run(t, "MSET a 1 stay-a 2 b 3", "DEL gone stay-a", "PUBLISH channel hello", "SUNIONSTORE stay-union set stay-set")
		must(t, move.Finish(patient(t)))
		if source.calls("dump") != 0 || target.calls("publish") != 0 {
			t.Error("a key was copied needlessly, or a message was published twice")
		}
		must(t, move.CatchUp(patient(t)))

		source.run(t, "MULTI", "LMOVE stay-list list LEFT LEFT", "RENAME list renamed", "RPUSH renamed 9", "RENAME leaving stay-now",
			"SUNIONSTORE union set stay-set", "SORT stay-list GET stay-* STORE sorted", "MOVE elsewhere 3", "EXEC")
		source.Do("EVAL", "redis.call('SMOVE', KEYS[1], KEYS[2], 'a')", "2", "stay-set", "set")
		must(t, move.Finish(patient(t)))
		expectMoved(t, source, byName, target)
		target.run(t, "SELECT 3")
		target.Expect("$1\r\nx\r\n", "GET", "elsewhere")
	})
}

func TestTwoServersTradeKeysWithoutEchoes(t *testing.T) {
	t.Parallel()
	servers, reference := []server{redis7(t), redis8(t)}, redis7(t)
	before, after := func(key string) int { return len(key) % 2 }, func(key string) int { return int(key[len(key)-1]) % 2 }
	plan := planFor(t, servers[0], func(source int, key []byte) int {
		if before(string(key)) != source || after(string(key)) == source {
			return transfer.Stays
		}
		return after(string(key))
	}, servers...)
	plan.Sources = append(plan.Sources, servers[1].endpoint())
	push := func() {
		for i := range 200 {
			key := fmt.Sprint("k", i)
			servers[before(key)].run(t, "RPUSH "+key+" x")
			reference.run(t, "RPUSH "+key+" x")
		}
	}
	push()
	move := follow(t, plan)
	push()
	must(t, move.Finish(patient(t)))
	move.Close()

	for index, s := range servers {
		owns := func(key string) bool { return after(key) == index }
		_, err := transfer.Sweep(patient(t), s.endpoint(), transfer.SweepOptions{Keep: func(key []byte) bool { return owns(string(key)) }})
		must(t, err)
		expectContents(t, s.contents(func(string) bool { return true }), reference.contents(owns))
	}
}

func TestAFinishedTransferStandsStillUntilItIsAskedAgain(t *testing.T) {
	onBoth(t, redis7, redis7, func(t *testing.T, source, target server) {
		source.run(t, "SET key 1")
		move := start(t, planFor(t, source, byName, target))
		must(t, move.Finish(patient(t)))

		source.run(t, "DEL key")
		audits := target.calls("info")
		testkit.Eventually(t, "the deletion to wait in the spool through an audit", func() bool {
			audits++ // Asking is a call too.
			return target.calls("info") > audits && move.Progress().LagBytes > 0
		})
		target.Expect(":1\r\n", "EXISTS", "key")
		if progress := move.Progress(); progress.Phase != transfer.Finished || progress.Keys != 1 || progress.EstimatedKeys != 1 {
			t.Errorf("progress is %+v", progress)
		}
		must(t, move.CatchUp(patient(t)))
		target.Expect(":0\r\n", "EXISTS", "key")
	})
}

func TestAFinishThatRunsOutOfTimeCanBeTriedAgain(t *testing.T) {
	t.Parallel()
	source, target := redis7(t), redis7(t)
	relay := testkit.NewRelay(t, target.address)
	plan := planFor(t, source, byName, target)
	plan.Targets[0].Address = relay.Addr
	move := follow(t, plan)
	relay.Stall()
	source.run(t, "INCR count", "SET stay 1", "RENAME stay dirty")
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	expectError(t, move.Finish(ctx), "deadline exceeded")
	must(t, move.Err())

	relay.Resume()
	source.run(t, "INCR count")
	testkit.Eventually(t, "the transfer to go on by itself", func() bool { return target.Do("DBSIZE").Int == 2 })
	must(t, move.Finish(patient(t)))
	expectMoved(t, source, byName, target)
}

func TestTheMoverSatisfiesNoWaitAndLeavesSettingsAsTheyWere(t *testing.T) {
	t.Parallel()
	source, target := reach(t, testkit.StartRedis(t, "--repl-diskless-sync-delay", "3600").Addr), redis7(t)
	move := follow(t, planFor(t, source, byName, target))
	source.run(t, "SET key 1")
	must(t, move.CatchUp(patient(t)))
	source.Expect(":0\r\n", "WAIT", "1", "20")
	if setting := texts(source.Do("CONFIG", "GET", "repl-diskless-sync-delay")); setting[1] != "3600" {
		t.Errorf("the setting is now %q", setting)
	}
}

func TestLibrariesFollowButFencesAndCopiesDoNot(t *testing.T) {
	onBoth(t, redis7, redis8, func(t *testing.T, source, target server) {
		load := func(name string) {
			must(t, source.Do("FUNCTION", "LOAD", fmt.Sprintf("#!lua name=%s\nredis.register_function('%[1]s', function() return 1 end)", name)).Err())
		}
		load("kept")
		load("deleted")
		must(t, fence.Raise(source.Client, "main", 7))
		must(t, fence.Raise(target.Client, "main", 3))
		source.run(t, "SET "+hotkey.CopyName("hot", "proxy", 1, 0)+" x", "HSET "+fence.LedgerKey+" slot record", "SELECT 5", "SET excluded x")
		plan := planFor(t, source, byName, target)
		plan.Databases = []int{0}
		move := follow(t, plan)
		load("added")
		source.run(t, "FUNCTION DELETE deleted", "FLUSHDB", "SELECT 0", "SET "+hotkey.CopyName("hot", "proxy", 2, 0)+" x")
		source.run(t, "HSET "+fence.LedgerKey+" slot later")
		must(t, fence.Raise(source.Client, "main", 8))
		must(t, move.Finish(patient(t)))

		var names []string
		for _, library := range target.Do("FUNCTION", "LIST").Elements {
			if name, _ := library.Field("library_name"); !fence.IsLibrary(name.String()) {
				names = append(names, name.String())
			}
		}
		slices.Sort(names)
		number, _, err := fence.Read(target.Client, "main")
		if must(t, err); number != 3 || !slices.Equal(names, []string{"added", "kept"}) {
			t.Errorf("the target has fence %d and libraries %q", number, names)
		}
		if keyspace := target.Do("INFO", "keyspace").String(); strings.Contains(keyspace, "db") {
			t.Errorf("the target has keys: %s", keyspace)
		}
	})
}
