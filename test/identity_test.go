package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/control/state"
	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
)

// shardList is the setting for shards, given as names and addresses in turn.
func shardList(pairs ...string) string {
	var entries []string
	for i := 0; i < len(pairs); i += 2 {
		entries = append(entries, fmt.Sprintf("{name: %s, primary: %q}", pairs[i], pairs[i+1]))
	}
	return "shards: [" + strings.Join(entries, ", ") + "]"
}

func (k *keyway) restart(pool string) {
	k.Kill()
	k.start(k.poolFlags(pool)...)
}

func (k *keyway) refuseStart(pool string, fragments ...string) {
	k.t.Helper()
	expectRefusal(k.t, k.serveCommand(k.poolFlags(pool)...), fragments...)
}

func (k *keyway) reseed(pool string, flags ...string) {
	k.t.Helper()
	run(k.t, k.command(append(append([]string{"reseed"}, k.poolFlags(pool)...), flags...)...))
}

// loseState kills the proxy and deletes its records, but not its embedded shards.
func (k *keyway) loseState() {
	k.Kill()
	must(k.t, os.RemoveAll(filepath.Join(k.dir, "keyway-data", "state")))
}

func (k *keyway) record() (record state.Record) {
	decode(k.t, k.operate("export"), &record)
	return record
}

func (k *keyway) awaitLabels() {
	k.t.Helper()
	testkit.Eventually(k.t, "the pool has an ID", func() bool { return k.record().Identity.ID != "" })
}

// startFilled serves a pool that has its labels and a thousand keys.
func startFilled(t *testing.T, pool string) (*keyway, []string) {
	k := startKeyway(t, pool)
	k.awaitLabels()
	return k, fill(k.dial(), 1000)
}

func TestLostStateIsReadBackFromTheShards(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b, c, d := start(t).Addr, start(t).Addr, start(t).Addr, start(t).Addr
		k, keys := startFilled(t, shardList("a", a, "b", b))
		reversed := shardList("b", b, "a", a)
		k.loseState()
		k.restart(reversed)
		k.expectOnly(keys)

		k.operate("shard", "add", "c", c)
		k.loseState()
		k.restart(reversed)
		k.expectOnly(keys)

		// The labels may be from before the end of the sweep, which is then made again.
		testkit.Eventually(t, "the pool is idle", func() bool { return k.pool().Job == nil })

		// The config now lists only servers that have left the pool.
		k.operate("shard", "add", "d", d)
		k.operate("shard", "remove", "a")
		k.operate("shard", "remove", "b")
		k.loseState()
		k.refuseStart("name: other, "+reversed, `removed from a pool called "main"`, "list its present servers")
		k.restart(reversed)
		k.expectOnly(keys)
		k.awaitLog("read the pool's state back from its shards")
	})
}

func TestStateFromBeforeAMoveIsBroughtUpToDate(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	k, keys := startFilled(t, setting)
	old := k.operate("export")
	k.operate("shard", "add", "c", startQuickRedis(t).Addr)
	k.replaceState(old)
	k.restart(setting)
	k.expectOnly(keys)
}

func TestLostStateIsReadBackFromShardsThatAnswerOnlyAfterTheStart(t *testing.T) {
	t.Parallel()
	a, b := testkit.NewRelay(t, startQuickRedis(t).Addr), testkit.NewRelay(t, startQuickRedis(t).Addr)
	k, keys := startFilled(t, shardList("a", a.Addr, "b", b.Addr))
	k.loseState()
	a.Down()
	b.Down()
	k.restart(shardList("b", b.Addr, "a", a.Addr))
	a.Up()
	b.Up()
	c := k.dial()
	testkit.Eventually(t, "a key is served", func() bool {
		reply := c.Do("GET", keys[0])
		if reply.Err() == nil && reply.String() != padded(keys[0]) {
			t.Fatalf("the wrong shard has answered %q", reply.Raw)
		}
		return reply.Err() == nil
	})
	k.expectOnly(keys)
}

func TestLostStateIsReadBackFromEmbeddedShards(t *testing.T) {
	t.Parallel()
	k, keys := startFilled(t, "embedded: 2")
	k.operate("shard", "add", "extra")
	k.operate("shard", "remove", "shard-0")
	k.loseState()
	k.restart("embedded: 2")
	k.expectOnly(keys)
	if events := k.pool().Events; len(events) > 0 {
		t.Errorf("the events are %+v", events)
	}
}

func TestAFleetThatHasLostEtcdAndItsFoldersReadsItsStateBack(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	k := startFleet(t, 1, setting).proxies[0]
	k.awaitLabels()
	keys := fill(k.dial(), 1000)
	k.operate("shard", "add", "c", startQuickRedis(t).Addr)
	k.Kill()
	f := startFleet(t, 2, setting)
	f.proxies[0].operate("shard", "remove", "a")
	f.proxies[1].expectOnly(keys)
}

func TestStateLostAfterAFailoverFindsTheNewPrimary(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		former, promoted := start(t, "--appendonly", "yes", "--appendfsync", "always"), start(t)
		k := startReplicated(t, patientPool, former, promoted)
		k.awaitLabels()
		setOnAll(k.dial(), 1, "stale")
		former.Kill()
		k.awaitPrimary(promoted.Addr)
		k.dial().Expect(ok, "SET", "k", "fresh")
		k.loseState()
		former.Restart(t)
		awaitLoaded(t, former)
		testkit.Dial(t, former.Addr).Expect(bulk("stale"), "GET", "k")

		promoted.Signal(syscall.SIGSTOP)
		expectRefusal(t, k.serveCommand("--config", "keyway.yaml"), promoted.Addr+" may have taken over")
		promoted.Signal(syscall.SIGCONT)
		k.start("--config", "keyway.yaml")
		k.dial().Expect(bulk("fresh"), "GET", "k")
		k.awaitReplicas()
		testkit.Dial(t, former.Addr).Expect(bulk("fresh"), "GET", "k")
	})
}

func awaitLoaded(t *testing.T, server *testkit.Redis) {
	testkit.Eventually(t, "the server has loaded its data", func() bool { return infoOf(t, server)["loading"] == "0" })
}

func TestARenamedPoolKeepsItsData(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 2, func(t *testing.T, shards string) {
		k, keys := startFilled(t, "name: first, "+shards)
		added := []string{"shard", "add", "c"}
		if !strings.HasPrefix(shards, "embedded") {
			added = append(added, startQuickRedis(t).Addr)
		}
		k.operate(added...)
		k.poolFlags("name: second, " + shards)
		k.refuse([]string{"reload"}, `being served as pool "first"`)
		k.restart("name: second, " + shards)
		k.expectOnly(keys)
		k.loseState()
		k.restart("name: third, " + shards)
		k.operate("shard", "remove", "c")
		k.restart("name: first, " + shards)
		k.expectOnly(keys)
	})
}

func TestOfSeveralEmbeddedPoolsTheRenamedOneIsKnownByItsAddress(t *testing.T) {
	t.Parallel()
	k, other := newKeyway(t), testkit.FreeAddress(t)
	serve := func(first, second, address string) *exec.Cmd {
		config := fmt.Sprintf("pools: [{name: %s, listen: %q, embedded: 1}, {name: %s, listen: %q, embedded: 1}]", first, k.address, second, address)
		return k.command("--admin", k.adminAddr, "--config", k.write("keyway.yaml", config))
	}
	start := func(first, second, address string) {
		k.launch(serve(first, second, address))
		k.AwaitListening(t, address)
	}
	start("sessions", "cache", other)
	k.dial().Expect(ok, "SET", "k", "session")
	testkit.Dial(t, other).Expect(ok, "SET", "k", "cached")
	k.Kill()
	unrelated := testkit.FreeAddress(t)
	start("logins", "queue", unrelated)
	k.dial().Expect(bulk("session"), "GET", "k")
	testkit.Dial(t, unrelated).Expect(":0\r\n", "DBSIZE")

	k.Kill()
	expectRefusal(t, serve("old", "logins", other), "it is unclear")
	k.loseState()
	expectRefusal(t, serve("users", "queue", unrelated), "cannot tell whether this is that pool renamed")
}

func TestAFleetIsRenamedOnlyOnceAllItsProxiesHaveStopped(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 1, setting)
	old, renamed := f.proxies[0], newKeyway(t)
	old.awaitLabels()
	keys := fill(old.dial(), 1000)
	old.operate("shard", "add", "c", startQuickRedis(t).Addr)
	config := renamed.write("keyway.yaml", fmt.Sprintf("etcd: [%q]\npools: [{name: other, %s}]", f.etcd.Addr, setting))
	expectRefusal(t, renamed.serveCommand("--config", config), `being served as pool "main"`)
	old.Signal(syscall.SIGTERM)
	old.ExitCode(t)
	renamed.start("--config", config)
	renamed.expectOnly(keys)
	testkit.Eventually(t, "the labels have the new name", func() bool {
		marks, err := fence.Inspect(testkit.Dial(t, renamed.pool().Shards[0].Address).Client)
		return err == nil && marks.Labels[0].Pool == "other"
	})
	expectRefusal(t, old.serveCommand("--config", "keyway.yaml"), `being served as pool "other"`)
}

func TestAChangedDatabaseIsRefused(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		setting := shardList("a", start(t).Addr)
		k, keys := startFilled(t, "database: 2, "+setting)
		k.Kill()
		k.refuseStart("database: 3, "+setting, "database was 2 and is now 3", "Restore the config")
		k.loseState()
		k.refuseStart(setting, "in database 2", "Restore `database`")
		k.refuseStart("database: 3, "+setting, "in database 2")
		k.restart("database: 2, " + setting)
		k.expectOnly(keys)

		neighbour := startKeyway(t, "name: neighbour, database: 3, "+setting)
		neighbour.dial().Expect(":0\r\n", "DBSIZE")
	})
}

func TestANewAddressMustLeadToTheShardsData(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b, empty, foreign, unlabelled := start(t).Addr, start(t).Addr, start(t).Addr, start(t).Addr, start(t).Addr
		another, _ := startFilled(t, shardList("b", foreign))
		another.Kill()
		fill(testkit.Dial(t, unlabelled), 2)
		k, keys := startFilled(t, shardList("a", a, "b", b))
		k.poolFlags(shardList("a", a, "b", empty))
		k.refuse([]string{"reload"}, "it is empty")
		k.Kill()
		for address, reason := range map[string]string{
			empty: "it is empty", foreign: "of another pool", unlabelled: "lacks the shard's label", testkit.NewRelay(t, a).Addr: `the keys of shard "a"`,
		} {
			k.refuseStart(shardList("a", a, "b", address), address, reason, "keyway reseed --shard")
		}
		k.refuseStart(shardList("a", a, "b", testkit.FreeAddress(t)), "must be seen there first")
		k.restart(shardList("a", a, "b", testkit.NewRelay(t, b).Addr))
		k.expectOnly(keys)

		k.Kill()
		k.reseed(shardList("a", a, "b", empty), "--shard", "b")
		k.restart(shardList("a", a, "b", empty))
		k.dial().Expect(fmt.Sprintf(":%d\r\n", keysOn(t, a)), "DBSIZE")
	})
}

// swapPorts restarts two servers that keep a log, each on the other's port.
func swapPorts(t *testing.T, a, b *testkit.Redis) {
	a.Kill()
	b.Kill()
	for server, port := range map[*testkit.Redis]string{a: portOf(b.Addr), b: portOf(a.Addr)} {
		server.Args = append(server.Args, "--port", port)
	}
	a.Addr, b.Addr = b.Addr, a.Addr
	for _, server := range []*testkit.Redis{a, b} {
		server.Restart(t)
		awaitLoaded(t, server)
	}
}

func TestAnAddressThatComesToLeadToAnotherShardIsNotServed(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b := start(t, "--appendonly", "yes"), start(t, "--appendonly", "yes")
		before := shardList("a", a.Addr, "b", b.Addr)
		k, keys := startFilled(t, before)
		swapPorts(t, a, b)
		k.dial().ExpectError([]string{"SET", keys[0], "lost"}, "it holds the keys of shard", "was not applied")
		k.refuse([]string{"status"}, `is not shard "a"`, "no shard of pool")
		if status, _ := k.get("/readyz"); status != http.StatusServiceUnavailable {
			t.Errorf("/readyz gives %d", status)
		}
		k.Kill()
		k.refuseStart(before, `is not shard "a"`)
		k.restart(shardList("a", a.Addr, "b", b.Addr))
		k.expectOnly(keys)
	})
}

func TestAFirstStartOverKeysThatThePlacementMissesIsRefused(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b := start(t).Addr, start(t).Addr
		k, keys := startFilled(t, shardList("a", a, "b", b))
		k.loseState()
		for _, address := range []string{a, b} {
			testkit.Dial(t, address).Expect(ok, "FUNCTION", "FLUSH")
		}
		k.refuseStart(shardList("b", b, "a", a), "on other shards", "in the order", "keyway reseed", "keyway rehome")
		k.restart(shardList("a", a, "b", b))
		k.expectOnly(keys)

		k.Kill()
		k.reseed("strategy: jump, " + shardList("b", b, "a", a))
		k.restart("strategy: jump, " + shardList("b", b, "a", a))
		k.operate("rehome")
		k.expectOnly(keys)
	})
}

func TestLabelsOnEmptyServersDoNotStopANewPool(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	k, _ := startFilled(t, setting)
	k.dial().Expect(ok, "FLUSHALL")
	k.loseState()
	k.restart("strategy: jump, " + setting)
	k.expectOnly(fill(k.dial(), 100))
}

func TestAShardThatComesBackEmptyIsReported(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b := start(t), start(t)
		setting := shardList("a", a.Addr, "b", b.Addr)
		k, _ := startFilled(t, setting)
		expectEmptied := func(shards ...string) {
			t.Helper()
			var got []string
			for _, event := range k.pool().Events {
				got = append(got, string(event.Kind)+" "+event.Shard)
			}
			if fmt.Sprint(got) != fmt.Sprint(shards) {
				t.Errorf("the events are %q, want %q", got, shards)
			}
		}
		// Emptying a shard on purpose is no event, even without its label.
		k.dial().Expect(ok, "FLUSHALL")
		testkit.Dial(t, b.Addr).Expect(ok, "FUNCTION", "FLUSH")
		k.pool()
		expectEmptied()

		b.Restart(t)
		fill(k.dial(), 100) // Writes that come before any look at it do not hide the loss.
		expectEmptied("emptied b")
		_, metrics := k.get("/metrics")
		if !regexp.MustCompile(`keyway_shard_emptied_timestamp_seconds\{pool="main",shard="b"\} [1-9]`).MatchString(metrics) {
			t.Errorf("no metric tells of it:\n%s", metrics)
		}

		k.Kill()
		a.Restart(t)
		k.restart(setting)
		fill(k.dial(), 100)
		expectEmptied("emptied b", "emptied a")
		expectIn(t, k.operate("status"), "come back without its data")
	})
}

func TestShardsThatDenyFunctionsAreServedWithoutLabels(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"-function", "-function|load", "-info", "-client"} {
		server := startQuickRedis(t)
		testkit.Dial(t, server.Addr).Expect(ok, "ACL", "SETUSER", "default", rule)
		k := startKeyway(t, shardList("a", server.Addr))
		k.awaitLabels()
		k.restart(shardList("a", server.Addr))
		k.expectOnly(fill(k.dial(), 10))
		if pool := k.pool(); !pool.Shards[0].Up || len(pool.Events) > 0 {
			t.Errorf("under %s, the pool is %+v", rule, pool)
		}
	}
}

func TestCopiesOfAPoolsServersDoNotLeadToTheOriginals(t *testing.T) {
	t.Parallel()
	original, clone := startQuickRedis(t), startQuickRedis(t)
	production, keys := startFilled(t, shardList("a", original.Addr))
	c := testkit.Dial(t, clone.Addr)
	c.Expect(ok, "REPLICAOF", "127.0.0.1", portOf(original.Addr))
	testkit.Eventually(t, "the copy is made", func() bool { return infoOf(t, clone)["master_link_status"] == "up" })
	c.Expect(ok, "REPLICAOF", "NO", "ONE")
	production.operate("shard", "add", "b", startQuickRedis(t).Addr)

	staging, setting := newKeyway(t), shardList("a", clone.Addr)
	staging.refuseStart(setting, "is a copy of shard", "keyway reseed")
	staging.reseed(setting)
	staging.start(staging.poolFlags(setting)...)
	staging.expectOnly(keys)
	staging.dial().Expect(ok, "FLUSHALL")
	production.expectOnly(keys)
}

func TestANewAddressIsCheckedWhenAPoolFirstGoesIntoEtcd(t *testing.T) {
	t.Parallel()
	k, _ := startFilled(t, shardList("a", startStore(t).Addr))
	k.Kill()
	config := fmt.Sprintf("etcd: [%q]\npools: [{%s}]", testkit.StartEtcd(t, "http").Addr, shardList("a", startStore(t).Addr))
	expectRefusal(t, k.serveCommand("--config", k.write("keyway.yaml", config)), "it is empty")
}

func TestALossIsStoredOnceEtcdIsBackAndANeighboursKeysDoNotHideIt(t *testing.T) {
	t.Parallel()
	a, b := startStore(t), startStore(t)
	neighbour := startKeyway(t, "name: neighbour, database: 3, "+shardList("b", b.Addr, "a", a.Addr))
	fill(neighbour.dial(), 100)
	f := startFleet(t, 1, shardList("a", a.Addr, "b", b.Addr))
	k := f.proxies[0]
	k.awaitLabels()
	f.etcd.Kill()
	k.awaitLog("changes wait for etcd")
	k.Signal(syscall.SIGSTOP)
	b.Restart(t)
	testkit.Eventually(t, "the neighbour writes on it", func() bool {
		return neighbour.dial().Do("MSET", "a", "1", "b", "1", "c", "1", "d", "1").Err() == nil
	})
	k.Signal(syscall.SIGCONT)
	k.awaitLog("come back empty")
	f.etcd.Start(t)
	testkit.Eventually(t, "the event is stored", func() bool { return len(k.pool().Events) == 1 })
}

func TestAnEmptyShardOfAnotherPoolIsNotAdded(t *testing.T) {
	t.Parallel()
	theirs := startStore(t).Addr
	other := startKeyway(t, "name: other, "+shardList("a", theirs))
	other.awaitLabels()
	other.Kill()
	k := startKeyway(t, shardList("a", startStore(t).Addr))
	k.refuse([]string{"shard", "add", "b", theirs}, `of another pool, called "other"`)
}

func TestASourceKeepsItsKeysIfTheirNewOwnerComesBackEmptyBeforeTheSweep(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	source, target := startQuickRedis(t), startQuickRedis(t, "--dir", dir, "--save", "3600 1")
	k, keys := startFilled(t, shardList("a", source.Addr))
	// The target's snapshots are slow enough for it to be caught in the one after the commit.
	testkit.Dial(t, target.Addr).Expect(ok, "CONFIG", "SET", "rdb-key-save-delay", "4000")
	k.operate("shard", "add", "b", target.Addr, "--detach")
	k.awaitPhase(state.Sweeping)
	target.Kill()
	must(t, os.Remove(filepath.Join(dir, "dump.rdb")))
	target.Restart(t)
	k.awaitLog("come back empty")
	k.operate("wait")
	k.operate("rehome")
	k.expectOnly(keys)
}

func TestShardsStayUsableIfEtcdIsLostJustAfterTheirFirstLabels(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 1, setting)
	k := f.proxies[0]
	keys := fill(k.dial(), 100)
	k.awaitLabels()
	unidentified := k.record()
	unidentified.Identity.ID, unidentified.Identity.Seeded = "", true
	k.Kill()
	f.etcd.Kill()
	stored, err := json.Marshal(unidentified)
	must(t, err)
	k.write("keyway-data/state/main.json", string(stored))
	k.start("--config", "keyway.yaml")
	k.expectOnly(keys)
}
