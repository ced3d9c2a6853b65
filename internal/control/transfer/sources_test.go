package transfer_test

import (
	"fmt"
	"strings"
	"testing"

	"keyway/internal/control/transfer"
	"keyway/internal/testkit"
)

func TestAKeyIsCopiedAgainFromAFullSource(t *testing.T) {
	onBoth(t, redis7, redis7, func(t *testing.T, source, target server) {
		source.run(t, "SET stay value")
		move := follow(t, planFor(t, source, byName, target))
		source.run(t, "CONFIG SET maxmemory 1", "RENAME stay moving")
		must(t, move.Finish(patient(t)))
		target.Expect("$5\r\nvalue\r\n", "GET", "moving")
	})
}

func TestAReplicasStreamBeginsInItsPrimarysDatabase(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]kind{"Redis": redis7, "store": store} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary, replica, target := kind(t), kind(t), kind(t)
			primary.Do("CONFIG", "SET", "repl-diskless-sync-delay", "0") // The store has no such delay.
			replica.run(t, "REPLICAOF "+strings.Replace(primary.address, ":", " ", 1))
			testkit.Eventually(t, "the link", func() bool { return replica.infoField("master_link_status") == "up" })
			primary.run(t, "SELECT 3", "SET count 1", "WAIT 1 0")
			move := follow(t, planFor(t, replica, byName, target))
			primary.run(t, "INCR count", "WAIT 1 0")
			must(t, move.Finish(patient(t)))
			target.Expect(":0\r\n", "DBSIZE")
			target.run(t, "SELECT 3")
			target.Expect("$1\r\n2\r\n", "GET", "count")
		})
	}
}

func TestKeysOfSeveralSlotsAreCopiedAgainFromANodeOfACluster(t *testing.T) {
	t.Parallel()
	cluster := testkit.StartCluster(t, 1)
	primary := reach(t, cluster.Nodes[0].Addr)
	for i, source := range []server{primary, reach(t, cluster.AddReplica(cluster.Nodes[0]).Addr)} {
		target := redis7(t)
		move := follow(t, planFor(t, source, byName, target))
		for tag := range 20 {
			primary.run(t, fmt.Sprintf("SET stay{%d} %d", tag, i), fmt.Sprintf("RENAME stay{%d} key{%[1]d}", tag))
		}
		primary.run(t, "WAIT 1 0")
		must(t, move.Finish(patient(t)))
		expectMoved(t, primary, byName, target)
	}
}

func mergePlan(t *testing.T, source, target server) transfer.Plan {
	plan := planFor(t, source, byName, target)
	plan.Merge = true
	return plan
}

func TestAMergeReplacesAKeyWholeOrLeavesItAlone(t *testing.T) {
	onBoth(t, redis7, redis7, func(t *testing.T, source, target server) {
		target.run(t, "MSET count 100 text mine spared mine union mine", "RPUSH list mine", "SADD set mine", "SET lasting mine EX 1000")
		source.run(t, "MSET changed 1 deleted 1 recreated 1", "SADD members a")
		move := follow(t, mergePlan(t, source, target))
		target.run(t, "SET changed 100", "HSET created mine 1")
		source.run(t, "INCR count", "APPEND text theirs", "RPUSH list theirs", "SMOVE members set a", "INCR changed", "HSET created theirs 1",
			"SET lasting theirs KEEPTTL", "DEL deleted spared recreated")
		must(t, move.CatchUp(patient(t)))
		target.run(t, "SET recreated mine")
		source.run(t, "SET other 1", "DEL other recreated union")
		must(t, move.Finish(patient(t)))

		want := source.contents(func(string) bool { return true })
		for _, key := range []string{"spared", "union", "recreated"} {
			want[key] = `-1 "mine"`
		}
		expectContents(t, target.contents(func(string) bool { return true }), want)

		source.run(t, "FLUSHALL")
		expectError(t, move.Finish(patient(t)), "FLUSHALL")
		expectContents(t, target.contents(func(string) bool { return true }), want)
	})
}

func TestExpiryOnTheSourceIsNoWriteAndDeletesNothingInAMerge(t *testing.T) {
	onBoth(t, redis7, redis7, func(t *testing.T, source, target server) {
		move := follow(t, mergePlan(t, source, target))
		for lifeMillis := 200; ; lifeMillis *= 2 { // A slow machine needs longer to prolong it in time.
			source.run(t, fmt.Sprint("SET session theirs PX ", lifeMillis))
			must(t, move.CatchUp(patient(t)))
			if target.Do("PERSIST", "session").Int == 1 {
				break
			}
		}
		writes := move.Progress().Writes
		testkit.Eventually(t, "the expiry", func() bool { return source.Do("GET", "session").Null })
		must(t, move.Finish(patient(t)))
		target.Expect("$6\r\ntheirs\r\n", "GET", "session")
		if now := move.Progress().Writes; writes == 0 || now != writes {
			t.Errorf("%d writes were counted before the expiry, and %d after", writes, now)
		}
	})
}

func TestAMergeFinishesWhileItsSourceIsWrittenWithoutPause(t *testing.T) {
	t.Parallel()
	source, target := redis7(t), redis7(t)
	// Each question of the follower's finds a new key written.
	plan, writer, written := mergePlan(t, source, target), reach(t, source.address), 0
	plan.Route = func(_ int, key []byte) int {
		if string(key) == fmt.Sprint("key", written) {
			written++
			writer.Do("SET", fmt.Sprint("key", written), "1")
		}
		return 0
	}
	move := follow(t, plan)
	source.run(t, "SET key0 1", "SET earlier 1")
	must(t, move.Finish(patient(t)))
	target.Expect(":2\r\n", "EXISTS", "key0", "earlier")
}

func TestAChangeThatIsNotReplicatedCountsAsAWrite(t *testing.T) {
	t.Parallel()
	source := redis8(t)
	source.run(t, "VADD set VALUES 2 1 2 e", "XADD stream 1-1 n 1", "XGROUP CREATE stream g 0", "XREADGROUP GROUP g ann STREAMS stream >")
	move := start(t, planFor(t, source, byName, redis8(t)))
	must(t, move.Finish(patient(t)))
	for line, counts := range map[string]bool{
		"VADD set VALUES 2 2 1 e": true, "XREADGROUP GROUP g ann STREAMS stream 0": true, "XREADGROUP GROUP g ann STREAMS stream >": false,
	} {
		before := move.Progress().Writes
		source.run(t, line)
		if must(t, move.Finish(patient(t))); move.Progress().Writes > before != counts {
			t.Errorf("%s should count: %v", line, counts)
		}
	}
}
