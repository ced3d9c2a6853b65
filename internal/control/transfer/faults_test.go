package transfer_test

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"keyway/hotkey"
	"keyway/internal/control/transfer"
	"keyway/internal/testkit"
)

func TestWhatEndsATransfer(t *testing.T) {
	type pair struct{ source, target *testkit.Redis }
	on := func(r func(pair) *testkit.Redis, commands ...string) func(*testing.T, pair) {
		return func(t *testing.T, p pair) { reach(t, r(p).Addr).run(t, commands...) }
	}
	source, target := func(p pair) *testkit.Redis { return p.source }, func(p pair) *testkit.Redis { return p.target }
	for name, c := range map[string]struct {
		fault   func(*testing.T, pair)
		restart bool
		reason  string
	}{
		"FLUSHALL":        {on(source, "FLUSHALL"), true, "FLUSHALL"},
		"FLUSHDB":         {on(source, "FLUSHDB"), true, "FLUSHDB"},
		"SWAPDB":          {on(source, "SWAPDB 0 1"), true, "SWAPDB"},
		"source dies":     {func(_ *testing.T, p pair) { p.source.Kill() }, true, "source"},
		"source restarts": {func(t *testing.T, p pair) { p.source.Restart(t) }, true, "source"},
		"target restarts": {func(t *testing.T, p pair) { p.target.Restart(t) }, true, "target"},
		"target evicts":   {on(target, "CONFIG SET maxmemory-policy allkeys-random maxmemory 1", "PING"), false, "evicted"},
		"fields expire":   {on(source, "HSETEX hash EX 1000 FIELDS 1 a 1"), false, "cannot hold"},
		"type is too new": {on(source, "ARSET array 1 x"), false, "cannot hold"},
		"target is full": {func(t *testing.T, p pair) {
			on(target, "CONFIG SET maxmemory 1")(t, p)
			on(source, "SET more 1")(t, p)
		}, false, "lacks the memory"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := pair{testkit.StartRedis8(t), testkit.StartRedis(t)}
			on(source, "SET key 1")(t, p)
			move := follow(t, planFor(t, reach(t, p.source.Addr), byName, reach(t, p.target.Addr)))
			c.fault(t, p)
			err := move.Finish(patient(t))
			expectError(t, err, c.reason)
			<-move.Done()
			if errors.Is(err, transfer.ErrRestart) != c.restart || move.Progress().Phase != transfer.Failed {
				t.Errorf("%v: want a restart: %v; phase %v", err, c.restart, move.Progress().Phase)
			}
		})
	}
}

func TestAServerDiesDuringTheSnapshot(t *testing.T) {
	for _, victim := range []string{"source", "target"} {
		t.Run(victim, func(t *testing.T) {
			t.Parallel()
			servers := map[string]*testkit.Redis{"source": testkit.StartRedis(t, "--rdb-key-save-delay", "10000"), "target": testkit.StartRedis(t)}
			source, target := reach(t, servers["source"].Addr), reach(t, servers["target"].Addr)
			source.fill(t, 2000, func(i int) string { return fmt.Sprintf("SET key%d %05000[1]d", i) })
			source.run(t, "CONFIG SET rdbcompression no")
			move := start(t, planFor(t, source, byName, target))
			testkit.Eventually(t, "the first keys", func() bool { return target.Do("DBSIZE").Int > 0 })
			if progress := move.Progress(); progress.Phase != transfer.Copying || progress.EstimatedKeys < 1999 {
				t.Errorf("progress is %+v", progress)
			}
			servers[victim].Kill()
			if err := move.CatchUp(patient(t)); !errors.Is(err, transfer.ErrRestart) || !strings.Contains(err.Error(), victim) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestABrokenReplicationLinkResumes(t *testing.T) {
	onBoth(t, redis7, redis7, func(t *testing.T, source, target server) {
		move := follow(t, planFor(t, source, byName, target))
		for range 3 {
			source.run(t, "INCR count", "CLIENT KILL TYPE replica", "INCR count")
			must(t, move.CatchUp(patient(t)))
		}
		must(t, move.Finish(patient(t)))
		target.Expect("$1\r\n6\r\n", "GET", "count")

		source.run(t, "CONFIG SET repl-backlog-size 1")
		source.Do("CONFIG", "SET", "repl-diskless-sync-delay", "0") // The store has no such delay.
		source.Do("MULTI")
		source.Do("CLIENT", "KILL", "TYPE", "replica")
		for range 10 {
			source.Do("SET", "big", strings.Repeat("x", 20_000))
		}
		source.Do("EXEC")
		expectError(t, move.Finish(patient(t)), "must start again", "backlog")
	})
}

func TestTheSpoolSparesTheSourceUpToItsBound(t *testing.T) {
	t.Parallel()
	source, target := redis7(t), redis7(t)
	plan := planFor(t, source, byName, target)
	plan.BytesPerSecond, plan.MaxSpoolBytes = 1000, 4<<20
	move := follow(t, plan)
	write := func(int) string { return "SET key " + strings.Repeat("x", 10_000) }
	source.fill(t, 300, write)
	testkit.Eventually(t, "the writes to wait in the spool", func() bool { return move.Progress().LagBytes > 2_900_000 })
	if files, _ := os.ReadDir(plan.SpoolDir); len(files) > 0 {
		t.Errorf("a crash would leave %v", files)
	}
	source.fill(t, 300, write)
	expectError(t, move.CatchUp(patient(t)), "spool has outgrown 4.00M")
}

func TestCheckRefusesWithTheReason(t *testing.T) {
	t.Parallel()
	source, target := redis8(t), redis7(t)
	source.fill(t, 2000, func(i int) string { return fmt.Sprintf("SET %s%d %01000[2]d", []string{"stay", "key"}[i%2], i) })
	target.run(t, "SET "+hotkey.CopyName("hot", "proxy", 1, 0)+" x")
	plan := planFor(t, source, byName, target)
	estimate, err := transfer.Check(patient(t), plan)
	if must(t, err); estimate.Keys < 750 || estimate.Keys > 1250 || estimate.Bytes < 750_000 {
		t.Errorf("the estimate is %+v for 1000 keys of 1000 bytes", estimate)
	}

	for _, c := range []struct {
		server           server
		do, undo, reason string
	}{
		{target, "SET theirs 1", "DEL theirs", `foreign data, such as the key "theirs"`},
		{target, "CONFIG SET maxmemory 1500000", "CONFIG SET maxmemory 0", "lacks the memory"},
		{target, "REPLICAOF " + strings.Replace(testkit.FreeAddress(t), ":", " ", 1), "REPLICAOF NO ONE", "is a replica"},
		{target, "CONFIG SET requirepass secret", "ACL SETUSER default nopass", "NOAUTH"},
		{source, "ACL SETUSER default -psync", "ACL SETUSER default +psync", "denies replication"},
		{source, "SELECT 1", "PING", ""},
		{source, "ARSET array 1 x", "DEL array", `cannot hold "array"`},
		{source, "HSETEX hash EX 1000 FIELDS 1 a 1", "DEL hash", "cannot hold hashes whose fields expire"},
	} {
		c.server.run(t, c.do)
		if _, err := transfer.Check(patient(t), plan); c.reason == "" {
			must(t, err)
		} else {
			expectError(t, err, c.reason)
		}
		c.server.run(t, c.undo)
	}
	plan.Targets[0].Address = testkit.FreeAddress(t)
	_, err = transfer.Check(patient(t), plan)
	expectError(t, err, "unreachable", plan.Targets[0].Address)
	if syncs := source.infoField("sync_full"); syncs != "0" {
		t.Errorf("checking cost %s snapshots", syncs)
	}
}

func TestCheckAcceptsTheStore(t *testing.T) {
	t.Parallel()
	source := store(t)
	source.run(t, "BF.ADD filter x")
	_, err := transfer.Check(patient(t), planFor(t, source, byName, redis7(t)))
	expectError(t, err, `cannot hold "filter"`)

	source.run(t, "HSETEX hash EX 1000 FIELDS 1 a 1")
	target := store(t)
	plan := planFor(t, source, byName, target)
	_, err = transfer.Check(patient(t), plan)
	must(t, err)
	must(t, start(t, plan).Finish(patient(t)))
	expectMoved(t, source, byName, target)
}

func TestPasswordsAreUsed(t *testing.T) {
	t.Parallel()
	source, target := redis7(t), redis7(t)
	source.run(t, "SET key 1", "ACL SETUSER mover on >one ~* &* +@all", "CONFIG SET requirepass unknown")
	target.run(t, "CONFIG SET requirepass two")
	plan := planFor(t, source, byName, target)
	plan.Sources[0].Username, plan.Sources[0].Password, plan.Targets[0].Password = "mover", "one", "two"
	must(t, start(t, plan).Finish(patient(t)))
	expectMoved(t, source, byName, target)
}

func TestSweepDeletesOnlyWhatIsNotOwned(t *testing.T) {
	t.Parallel()
	s := redis7(t)
	for _, database := range []string{"0", "2", "9"} {
		s.run(t, "SELECT "+database, "SET "+hotkey.CopyName("hot", "proxy", 1, 0)+" x")
		s.fill(t, 3000, func(i int) string { return fmt.Sprintf("SET %s%d x", []string{"stay", "key"}[i%2], i) })
	}
	deleted, err := transfer.Sweep(patient(t), s.endpoint(), transfer.SweepOptions{
		Keep: func(key []byte) bool { return byName(0, key) == transfer.Stays }, Databases: []int{0, 2},
	})
	if must(t, err); deleted != 3000 {
		t.Errorf("%d keys were deleted", deleted)
	}
	s.Expect(":3001\r\n", "DBSIZE")
	s.run(t, "SELECT 2")
	s.Expect(":1501\r\n", "DBSIZE")
	s.Expect("*0\r\n", "KEYS", "key*")
}

func TestLoadSpreadsAFileAndRefusesADamagedOne(t *testing.T) {
	t.Parallel()
	source, targets := redis8(t), []server{redis7(t), redis7(t)}
	source.fill(t, 600, func(i int) string {
		return fmt.Sprintf([]string{"SET k%d v EX 1000", "HSET k%d a 1", "SADD k%d a", "XADD k%d * a 1", "RPUSH k%d a", "ZADD k%d 1 a"}[i%6], i)
	})
	source.run(t, "SAVE")
	file, err := os.ReadFile(filepath.Join(texts(source.Do("CONFIG", "GET", "dir"))[1], "dump.rdb"))
	must(t, err)
	plan := planFor(t, source, scattered, targets...)
	progress, err := transfer.Load(patient(t), plan, bytes.NewReader(file))
	must(t, err)
	if keys := expectMoved(t, source, plan.Route, targets...); keys == 0 || int64(keys) != progress.Keys {
		t.Errorf("%d keys were loaded, and %d reported", keys, progress.Keys)
	}
	_, err = transfer.Load(patient(t), plan, bytes.NewReader(file[:len(file)/2]))
	expectError(t, err, "offset")
}
