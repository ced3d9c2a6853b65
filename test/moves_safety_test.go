package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"keyway/internal/control/safety"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// shardsOn is the setting for shards a, b, ... on these servers.
func shardsOn(servers ...*testkit.Redis) string {
	var entries []string
	for i, server := range servers {
		entries = append(entries, fmt.Sprintf("{name: %c, primary: %q}", 'a'+i, server.Addr))
	}
	return "shards: [" + strings.Join(entries, ", ") + "]"
}

// doOn runs a command on a connection that it closes, so that no move takes it for a writer's.
func doOn(t *testing.T, server *testkit.Redis, args ...string) string {
	t.Helper()
	c := testkit.Dial(t, server.Addr)
	defer c.Close()
	reply := c.Do(args...)
	must(t, reply.Err())
	return string(reply.Raw)
}

func TestANewShardsReplicaHasItsKeysWhenTheMoveIsDone(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, replica, occupied := start(t), start(t), start(t)
		if strings.HasSuffix(t.Name(), "redis") { // As it is by default, but for the length.
			doOn(t, primary, "CONFIG", "SET", "repl-diskless-sync-delay", "2")
		}
		k := startKeyway(t, patientPool+", "+shardsOn(start(t), start(t)))
		keys := fill(k.dial(), 3000)
		doOn(t, occupied, "SET", "theirs", "v")
		for address, reason := range map[string]string{occupied.Addr: "data of its own", testkit.FreeAddress(t): "unreachable"} {
			k.refuseEvenAsDryRun([]string{"shard", "add", "e", primary.Addr, "--replica", address}, address, reason)
		}
		k.operate("shard", "add", "e", primary.Addr, "--replica", replica.Addr)
		primary.Kill()
		k.expectOnly(keys)
		k.refuseEvenAsDryRun([]string{"shard", "remove", "a"}, primary.Addr, "would have no replica")
	})
}

func (k *keyway) refuseEvenAsDryRun(args []string, fragments ...string) {
	k.t.Helper()
	k.refuse(append(args, "--dry-run"), fragments...)
	k.refuse(args, fragments...)
}

func TestShardsWithOnlySaveRulesKeepAMoveThroughACrash(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		servers := []*testkit.Redis{start(t, "--save", "3600 1"), start(t, "--save", "3600 1"), start(t, "--save", "3600 1")}
		k := startKeyway(t, shardsOn(servers[:2]...))
		keys := fill(k.dial(), 3000)
		doOn(t, servers[0], "SAVE")
		doOn(t, servers[1], "SAVE")
		k.operate("shard", "add", "c", servers[2].Addr)
		for _, server := range servers {
			server.Restart(t)
			awaitLoaded(t, server)
		}
		k.awaitKeys(len(keys))
		k.expectOnly(keys)
	})
}

// awaitKeys outlasts the errors that follow a shard's restart.
func (k *keyway) awaitKeys(count int) {
	k.t.Helper()
	c := k.dial()
	defer c.Close()
	testkit.Eventually(k.t, "every shard answers", func() bool { return c.Do("DBSIZE").Err() == nil })
	c.Expect(fmt.Sprintf(":%d\r\n", count), "DBSIZE")
}

func TestEmbeddedShardsKeepAMoveThroughAPowerLoss(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "")
	keys := fill(k.dial(), 50_000)
	for _, shard := range k.pool().Shards {
		c := testkit.Dial(t, shard.Address)
		testkit.Eventually(t, "the keys are synced", func() bool { return strings.Contains(c.Do("INFO").String(), "aof_unsynced_bytes:0\r") })
		c.Close()
	}
	k.operate("shard", "add", "shard-4")
	k.cutPower()
	k.start()
	k.expectOnly(keys)

	k.operate("shard", "add", "shard-5")
	k.cutShardPower(k.pool().Shards[5].Address)
	k.awaitLog("restarting it")
	k.awaitKeys(len(keys))
	k.expectOnly(keys)
}

// Without a sync that a move forces, these logs would have none.
func TestLogsThatAreLeftToTheKernelKeepAMoveThroughAPowerLoss(t *testing.T) {
	t.Parallel()
	lazy := []string{"--appendonly", "yes", "--appendfsync", "no"}
	source, target := startStore(t, lazy...), startStore(t, lazy...)
	k := startKeyway(t, shardsOn(source))
	keys := fill(k.dial(), 3000)
	k.operate("shard", "add", "b", target.Addr)
	for _, server := range []*testkit.Redis{source, target} {
		expectIn(t, doOn(t, server, "CONFIG", "GET", "appendfsync"), bulk("no"))
		cutPower(t, server)
		server.Restart(t)
		awaitLoaded(t, server)
	}
	k.awaitKeys(len(keys))
	k.expectOnly(keys)
}

func TestAFlushSyncsOtherClientsWritesEvenOnAFullServer(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		server := start(t, "--appendonly", "yes", "--appendfsync", "no")
		awaitLoaded(t, server)
		writer := testkit.Dial(t, server.Addr)
		own, err := resp.Dial(patiently(t), "tcp", server.Addr)
		must(t, err)
		defer own.Close()
		profile, err := safety.Secure(t.Context(), own, 0)
		must(t, err)
		for _, limit := range []string{"0", "1"} {
			writer.Expect(ok, "SET", "k", limit)
			writer.Expect(ok, "CONFIG", "SET", "maxmemory", limit)
			must(t, safety.Flush(own, profile))
			writer.Expect("*2\r\n:1\r\n:0\r\n", "WAITAOF", "1", "0", "1")
			writer.Expect(":1\r\n", "DBSIZE")
			expectIn(t, string(writer.Do("CONFIG", "GET", "appendfsync").Raw), bulk("no"))
		}
		for _, policy := range []string{"everysec", "always"} { // The profile is from before.
			writer.Expect(ok, "CONFIG", "SET", "appendfsync", policy)
			must(t, safety.Flush(own, profile))
			expectIn(t, string(writer.Do("CONFIG", "GET", "appendfsync").Raw), bulk(policy))
		}
	})
}

func TestAFlushAddsNoKeyBetweenItsRoundTrips(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		server := start(t, "--appendonly", "yes", "--appendfsync", "no")
		awaitLoaded(t, server)
		relay, observer := testkit.NewRelay(t, server.Addr), testkit.Dial(t, server.Addr)
		own := testkit.Dial(t, relay.Addr)
		profile, err := safety.Inspect(own.Client)
		must(t, err)
		for _, limit := range []string{"0", "1"} {
			doOn(t, server, "CONFIG", "SET", "maxmemory", limit)
			release := relay.Intercept(func(_, requests []byte) testkit.Verdict {
				if size, err := observer.TryDo("DBSIZE"); err != nil || size.Int != 0 {
					t.Errorf("before %q there are %d keys, with error %v", requests, size.Int, err)
				}
				return testkit.Pass
			})
			must(t, safety.Flush(own.Client, profile))
			release()
		}
	})
}

func TestASourceKeepsItsKeysUntilTheTargetHasSaved(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		obstacle := filepath.Join(t.TempDir(), "dump.rdb")
		source, target := start(t), start(t, "--save", "3600 1", "--dir", filepath.Dir(obstacle), "--stop-writes-on-bgsave-error", "no")
		k := startKeyway(t, shardsOn(source))
		keys := fill(k.dial(), 1000)
		must(t, os.Mkdir(obstacle, 0o700))
		k.operate("shard", "add", "b", target.Addr, "--detach")
		k.awaitLog("cannot write to its disk")
		expectEqual(t, k.pool().Epoch, 1)
		expectEqual(t, keysOn(t, source.Addr), int64(len(keys)))
		must(t, os.Remove(obstacle))
		expectIn(t, k.operate("wait"), "done")
		k.expectOnly(keys)
	})
}

func TestThePlanWarnsOfATargetThatIsLessSafe(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		k := startReplicated(t, patientPool, start(t, "--appendonly", "yes"), start(t))
		add := []string{"shard", "add", "b", start(t, "--save", "").Addr}
		for _, output := range []string{k.operate(append(add, "--dry-run")...), k.operate(add...)} {
			expectIn(t, output, `less safe on shard "b", which has no replica, than on "a"`, `has no persistence, than on "a", which has appendfsync everysec`)
		}
		if output := k.operate("shard", "remove", "b", "--dry-run"); strings.Contains(output, "less safe") {
			t.Errorf("a move to the safer shard says:\n%s", output)
		}
	})
}

// The store has no ACL with which to deny a command.
func TestADryRunFindsADeniedCommand(t *testing.T) {
	t.Parallel()
	source, target := startQuickRedis(t), startQuickRedis(t, "--save", "3600 1")
	k := startKeyway(t, shardsOn(source))
	for _, denied := range []struct {
		server  *testkit.Redis
		command string
	}{{source, "FUNCTION"}, {target, "FUNCTION"}, {source, "MULTI"}, {source, "UNLINK"}, {target, "RESTORE"}, {target, "BGSAVE"}} {
		doOn(t, denied.server, "ACL", "SETUSER", "default", "-"+denied.command)
		k.refuseEvenAsDryRun([]string{"shard", "add", "b", target.Addr}, denied.command)
		doOn(t, denied.server, "ACL", "SETUSER", "default", "+"+denied.command)
	}
}

func TestADryRunFindsATargetThatIsFullOrCannotSave(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		dir := t.TempDir()
		k, target := startKeyway(t, shardsOn(start(t))), start(t, "--save", "3600 1", "--dir", dir, "--maxmemory", "1")
		keys, add := fill(k.dial(), 20_000), []string{"shard", "add", "b", target.Addr}
		k.refuseEvenAsDryRun(add, "lacks the memory")
		doOn(t, target, "CONFIG", "SET", "maxmemory", "0")
		must(t, os.Mkdir(filepath.Join(dir, "dump.rdb"), 0o700))
		doOn(t, target, "BGSAVE")
		testkit.Eventually(t, "the save fails", func() bool { return infoOf(t, target)["rdb_last_bgsave_status"] == "err" })
		k.refuseEvenAsDryRun(add, "cannot write to its disk")
		k.expectOnly(keys)
	})
}

func TestAMoveIsMadeSafeOnEveryServerWithOrWithoutCONFIG(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, shardsOn(startQuickRedis(t, "--appendonly", "yes")))
	keys := fill(k.dial(), 1000)
	hidden := []string{"--rename-command", "CONFIG", "", "--repl-diskless-sync-delay", "0"}
	eight := testkit.StartRedis8(t, "--appendonly", "yes", "--repl-diskless-sync-delay", "0")
	saving := testkit.StartValkey(t, append(hidden, "--save", "3600 1")...)
	for i, server := range []*testkit.Redis{eight, saving, testkit.StartRedis(t, append(hidden, "--appendonly", "yes")...)} {
		k.operate("shard", "add", fmt.Sprint("new", i), server.Addr)
	}
	expectIn(t, doOn(t, eight, "CONFIG", "GET", "appendfsync"), "everysec")
	saving.Kill()
	saving.Restart(t)
	k.awaitKeys(len(keys))
	k.expectOnly(keys)
}

func TestADryRunChecksANewEmbeddedShardToo(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 2")
	keys := fill(k.dial(), 1000)
	expectIn(t, k.operate("shard", "add", "c", "--dry-run"), "33.3% of the pool moves: about")
	k.operate("shard", "add", "c")

	direct := testkit.Dial(t, k.pool().Shards[2].Address)
	direct.Expect(ok, "SET", "left:__keyway__:copy:", "v") // It keeps the folder from being deleted.
	direct.Close()
	k.operate("shard", "remove", "c")
	folders, err := filepath.Glob(filepath.Join(k.dir, "keyway-data", "shards", "*@c"))
	if must(t, err); len(folders) != 1 {
		t.Fatalf("the shard's folders are %q", folders)
	}
	stranger := startStore(t, "--dir", folders[0], "--appendonly", "yes")
	awaitLoaded(t, stranger)
	doOn(t, stranger, "SET", "theirs", "v")
	stranger.Kill()
	k.refuseEvenAsDryRun([]string{"shard", "add", "c"}, `"theirs"`)
	k.expectOnly(keys)
}
