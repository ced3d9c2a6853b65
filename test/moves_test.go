package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

func (k *keyway) awaitCopying() {
	k.t.Helper()
	testkit.Eventually(k.t, "keys are being copied", func() bool {
		job := k.pool().Job
		return job != nil && job.Phase == state.Copying && job.Progress.Keys > 0
	})
}

func TestEmbeddedShardsAreAddedAndRemoved(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "")
	keys := fill(k.dial(), 1000)
	expectIn(t, k.operate("shard", "add", "shard-4", "--dry-run"), "20.0% of the pool moves", "shard-4  0.0%    20.0%")
	expectIn(t, k.operate("shard", "add", "shard-4"), "shard add shard-4: done", "epoch 2")
	k.expectOnly(keys)
	if added := k.pool().Shards[4]; !added.Embedded || added.Keys < 150 || added.Keys > 250 {
		t.Errorf("the new shard is %+v", added)
	}

	folder := filepath.Join(k.dir, "keyway-data", "shards", "main@shard-0")
	for i := range 3000 { // Removing these outlasts one question about the job.
		if err := os.Mkdir(filepath.Join(folder, fmt.Sprint(i)), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	k.operate("shard", "remove", "shard-0")
	if _, err := os.Stat(folder); err == nil {
		t.Error("the removed shard's folder is still there")
	}
	k.expectOnly(keys)
	_, metrics := k.get("/metrics")
	expectIn(t, metrics, `keyway_jobs_succeeded_total{pool="main"} 2`, `keyway_epoch{pool="main"} 3`, `keyway_stray_shards{pool="main"} 0`)

	k.Signal(syscall.SIGTERM)
	k.ExitCode(t)
	k.start()
	if pool := k.pool(); len(pool.Shards) != 4 || pool.Shards[3].Name != "shard-4" {
		t.Errorf("after a restart the shards are %+v", pool.Shards)
	}
	k.expectOnly(keys)
}

func TestEveryKindOfMoveKeepsEveryKey(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 3)
	k := startKeyway(t, "strategy: jump, partitions: 16, "+setting)
	keys := fill(k.dial(), 500)
	expectIn(t, k.operate("rebalance"), "nothing needs to move")
	for epoch, args := range [][]string{
		{"reshard", "--partitions", "64"},
		{"shard", "add", "d", testkit.StartRedis8(t).Addr, "--weight", "2"},
		{"reshard", "--strategy", "range", "--numeric-id", "--range", "=a", "--range", "100=a", "--range", "200=a", "--range", "300=b"},
		{"range", "split", "400", "c"},
		{"rebalance", "--by", "memory"},
		{"range", "merge", "400"},
		{"reshard", "--strategy", "ketama"},
		{"shard", "remove", "d"},
	} {
		var outcome state.Outcome
		if decode(t, k.operate(append(args, "--json")...), &outcome); outcome.Epoch != uint64(epoch)+2 {
			t.Fatalf("%q ended as %+v", args, outcome)
		}
		k.expectOnly(keys)
	}
}

func TestAConfigThatLagsBehindMovesStillStarts(t *testing.T) {
	t.Parallel()
	setting, shards := stockShards(t, 2)
	k := startKeyway(t, setting)
	keys := fill(k.dial(), 200)
	k.operate("shard", "add", "c", testkit.StartRedis(t).Addr)
	k.operate("shard", "remove", "a")
	if left := keysOn(t, shards[0].Addr); left != 0 {
		t.Errorf("the removed shard holds %d keys", left)
	}
	k.Kill()
	k.start(k.poolFlags(setting)...)
	k.expectOnly(keys)
	k.awaitLog("the config differs", "keyway export")

	grown := strings.Replace(setting, "[", "[{name: z, primary: \"127.0.0.1:1\"}, ", 1)
	expectRefusal(t, k.serveCommand(append(k.poolFlags(grown), "--test-conf")...), `never had a shard "z"`, "keyway shard add")
}

func TestAMoveThatCannotWorkIsRefusedWithItsReason(t *testing.T) {
	t.Parallel()
	setting, shards := stockShards(t, 1)
	k := startKeyway(t, setting)
	keys := fill(k.dial(), 200)
	spare, occupied := testkit.StartRedis(t), testkit.StartRedis(t)
	testkit.Dial(t, occupied.Addr).Expect(ok, "SET", "theirs", "v")

	k.refuse([]string{"shard", "remove", "a"}, "last shard")
	k.refuse([]string{"shard", "remove", "z"}, `no shard "z"`)
	k.refuse([]string{"shard", "add", "b"}, "address")
	k.refuse([]string{"shard", "add", "b", shards[0].Addr}, `already the address of shard "a"`)
	k.refuse([]string{"shard", "add", "b", "localhost:" + portOf(shards[0].Addr)}, "the same server")
	k.refuse([]string{"shard", "add", "b", k.address}, "Keyway proxy")
	k.refuse([]string{"shard", "add", "b", testkit.FreeAddress(t)}, "unreachable")
	k.refuse([]string{"shard", "add", "b", occupied.Addr, "--dry-run"}, "50.0%", "would be refused")
	k.refuse([]string{"shard", "add", "b", occupied.Addr}, occupied.Addr)
	k.refuse([]string{"shard", "add", "b", spare.Addr, "--bandwidth", "fast"}, "--bandwidth", "mb")
	k.refuse([]string{"rebalance", "--by", "luck"}, "memory")
	k.refuse([]string{"abort"}, "nothing is running")
	if keysOn(t, occupied.Addr) != 1 {
		t.Error("a refused target has lost its data")
	}

	other := startKeyway(t, setting)
	testkit.Eventually(t, "the proxies notice each other", func() bool {
		var plan control.Preview
		output, _ := k.operator("shard", "add", "b", spare.Addr, "--dry-run", "--json").Output()
		decode(t, string(output), &plan)
		return plan.Refusal != ""
	})
	k.refuse([]string{"shard", "add", "b", spare.Addr, "--allow-foreign-writers"}, "another keyway", "etcd")
	other.Kill()

	testkit.Dial(t, shards[0].Addr).Do("DEL", "direct")
	k.refuse([]string{"shard", "add", "b", spare.Addr}, `"del"`, "--allow-foreign-writers")
	k.operate("shard", "add", "b", spare.Addr, "--allow-foreign-writers")
	k.expectOnly(keys)

	other.start(other.poolFlags(setting)...)
	other.expectOnly(keys)
}

func TestAnotherPoolsServerIsRefusedUnderAnyName(t *testing.T) {
	t.Parallel()
	ours, _ := stockShards(t, 1)
	theirs, shards := stockShards(t, 1)
	k := newKeyway(t)
	config := fmt.Sprintf("pools:\n- {listen: '%s', %s}\n- {name: other, listen: '%s', %s}", k.address, ours, testkit.FreeAddress(t), theirs)
	k.launch(k.command("--admin", k.adminAddr, "--config", k.write("keyway.yaml", config)))
	for _, address := range []string{shards[0].Addr, "localhost:" + portOf(shards[0].Addr)} {
		k.refuse([]string{"shard", "add", "b", address, "--pool", "main"}, `pool "other"`)
	}
}

// Keyway's own looks at keys are too short to meet on purpose, so the test learns
// their connections' names from the shard and then stands in for them.
func TestKeywaysOwnReadsDoNotStopAMove(t *testing.T) {
	t.Parallel()
	shard := testkit.StartRedis(t, "--repl-diskless-sync-delay", "0", "--slowlog-log-slower-than", "0", "--slowlog-max-len", "10000")
	k, observer := startKeyway(t, "shards: [{name: a, primary: '"+shard.Addr+"'}]"), testkit.Dial(t, shard.Addr)
	c := k.dial()
	keys := fill(c, 100)
	c.Do("SETRANGE", "big", "2000000", "x")
	expectIn(t, k.operate("bigkeys"), "string")
	c.Expect(":1\r\n", "DEL", "big")

	nameByCommand := map[string]string{}
	testkit.Eventually(t, "the proxy has tried whether the shard can hold copies", func() bool {
		for _, entry := range observer.Do("SLOWLOG", "GET", "-1").Elements {
			nameByCommand[entry.Elements[3].Elements[0].String()] = entry.Elements[5].String()
		}
		_, tried := nameByCommand["DUMP"]
		return tried
	})
	for _, command := range []string{"DUMP", "TYPE"} {
		standIn := testkit.Dial(t, shard.Addr)
		standIn.Expect(ok, "CLIENT", "SETNAME", nameByCommand[command])
		standIn.Do(command, keys[0])
	}
	k.operate("shard", "add", "b", testkit.StartRedis(t).Addr)
	k.expectOnly(keys)
}

func TestAMoveOutlivesItsCommandAndCanBeAborted(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	k, target := startKeyway(t, setting), testkit.StartRedis(t)
	keys := fill(k.dial(), 10_000)
	command := testkit.Start(t, k.operator("shard", "add", "c", target.Addr, "--bandwidth", "20kb"))
	k.awaitCopying()
	command.Signal(syscall.SIGINT)
	command.ExitCode(t)
	expectIn(t, command.Output(), "goes on", "keyway wait")

	expectIn(t, k.operate("status"), "shard add c", "copying")
	_, metrics := k.get("/metrics")
	expectIn(t, metrics, `keyway_job_running{kind="add",phase="copying",pool="main"} 1`)
	k.refuse([]string{"shard", "remove", "a"}, "busy", "keyway abort")
	expectIn(t, k.operate("abort"), "aborted; epoch 1")
	k.refuse([]string{"wait"}, "aborted")
	if left := keysOn(t, target.Addr); left != 0 {
		t.Errorf("the target holds %d keys", left)
	}
	k.expectOnly(keys)
}

func TestAProxyThatWorksAloneResumesItsMoveAfterACrash(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	k := startKeyway(t, setting)
	keys := fill(k.dial(), 5000)
	k.operate("shard", "add", "c", testkit.StartRedis(t).Addr, "--bandwidth", "150kb", "--detach")
	k.awaitCopying()
	k.Kill()
	k.start(k.poolFlags(setting)...)
	expectIn(t, k.operate("wait"), "done", "epoch 2")
	k.expectOnly(keys)
}

func TestALostShardIsReplacedForGood(t *testing.T) {
	t.Parallel()
	setting, shards := stockShards(t, 2)
	k, successor := startKeyway(t, setting), testkit.StartRedis(t)
	c := k.dial()
	c.Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('one', function() return 1 end)")
	k.refuse([]string{"shard", "replace", "b", successor.Addr}, "still answers")
	shards[1].Kill()
	direct := testkit.Dial(t, successor.Addr)
	direct.Expect(ok, "SET", "a", "restored")
	k.refuse([]string{"shard", "replace", "b", successor.Addr}, "--keep-data")
	k.operate("shard", "replace", "b", successor.Addr, "--keep-data")
	c.Expect(":1\r\n", "FCALL", "one", "1", "a")

	k.Kill()
	k.start(k.poolFlags(setting)...)
	k.dial().Expect("$8\r\nrestored\r\n", "GET", "a")
}

func TestDBSIZECountsEachKeyOnceDuringAMove(t *testing.T) {
	t.Parallel()
	setting, servers := stockShards(t, 3)
	k := startKeyway(t, setting)
	c := k.dial()
	want := fmt.Sprintf(":%d\r\n", len(fill(c, 3000)))
	before := keysOn(t, servers[0].Addr)
	k.operate("shard", "remove", "c", "--bandwidth", "50kb", "--detach")
	testkit.Eventually(t, "copies arrive", func() bool { return keysOn(t, servers[0].Addr) > before })
	testkit.Eventually(t, "the move ends", func() bool { c.Expect(want, "DBSIZE"); return k.pool().Job == nil })

	k.operate("shard", "add", "d", testkit.StartRedis(t).Addr, "--bandwidth", "50kb", "--detach")
	k.awaitCopying()
	allow := denyScan(t, servers[0])
	k.awaitPhase(state.Sweeping)
	c.Expect(want, "DBSIZE")
	allow()
	testkit.Eventually(t, "the sweep ends", func() bool { c.Expect(want, "DBSIZE"); return k.pool().Job == nil })
}

func TestAConfigThatLagsIsNotSaidToHaveRemovedAShard(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 1)
	k := startKeyway(t, setting)
	k.operate("shard", "add", "d", testkit.StartRedis(t).Addr)
	k.restart(setting)
	k.awaitLog(`shard \"d\" (of weight 1) is not in the config`)
	if log := k.Output(); strings.Contains(log, "removed") {
		t.Errorf("the log says:\n%s", log)
	}
}
