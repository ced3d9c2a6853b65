package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

// divergedShard has failed over from a primary that lives on, out of the proxy's reach.
type divergedShard struct {
	*keyway
	former, next *testkit.Redis
	network      *testkit.Relay
}

func startDivergedShard(t *testing.T, start serverKind, flags ...string) divergedShard {
	s := divergedShard{former: start(t, flags...), next: start(t)}
	s.network = testkit.NewRelay(t, s.former.Addr)
	s.keyway = startKeyway(t, patientPool+", shards: ["+replicated(s.network.Addr, s.next.Addr)+"]")
	s.awaitReplicas()
	setOnAll(s.dial(), 1, "v")
	s.network.Down()
	s.awaitPrimary(s.next.Addr)
	return s
}

func (s divergedShard) folder() string { return filepath.Join(s.dir, "keyway-data", "rescued") }

// rejoin brings the former primary back, and returns the files that were saved from it.
func (s divergedShard) rejoin() (files []string) {
	s.t.Helper()
	s.network.Up()
	return s.awaitSaved()
}

func (s divergedShard) awaitSaved() (files []string) {
	s.t.Helper()
	s.awaitReplicas()
	testkit.Dial(s.t, s.former.Addr).Expect(":0\r\n", "EXISTS", "own")
	files, _ = filepath.Glob(filepath.Join(s.folder(), "main", "*"))
	for _, file := range files {
		expectIn(s.t, s.operate("status"), "saved", filepath.Base(file))
		s.awaitLog(filepath.Base(file))
	}
	return files
}

func onlyFile(t *testing.T, files []string, suffix string) string {
	t.Helper()
	if len(files) != 1 || !strings.HasSuffix(files[0], suffix) {
		t.Fatalf("the files are %q, want one %s", files, suffix)
	}
	return files[0]
}

func TestAFormerPrimarysOwnWritesAreSavedAndCanBeReplayed(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		s := startDivergedShard(t, start)
		direct := testkit.Dial(t, s.former.Addr)
		direct.Expect(":2\r\n", "RPUSH", "own", "a", "b")
		direct.Expect(":2\r\n", "APPEND", "k", "w")
		file := onlyFile(t, s.rejoin(), ".aof")
		expectIn(t, s.operate("status"), "the writes that only it had (2)")

		c := s.dial()
		c.SendRaw(readFile(t, file))
		c.ExpectReplies(ok, ":2\r\n", ":2\r\n")
		c.Expect(bulk("vw"), "GET", "k")
	})
}

func TestAFormerPrimaryWithoutWritesOfItsOwnLeavesNoFile(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		s := startDivergedShard(t, start)
		testkit.Dial(t, s.former.Addr).Do("PUBLISH", "news", "this moves its offset")
		if files := s.rejoin(); len(files) > 0 {
			t.Errorf("the files are %q", files)
		}
		for _, event := range s.pool().Events {
			if event.Kind == state.Saved || event.Kind == state.Unsaved {
				t.Errorf("there is the event %+v", event)
			}
		}
	})
}

func TestAFormerPrimaryThatHasRestartedIsSavedWholeAndCanBeImported(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		s := startDivergedShard(t, start, "--appendonly", "yes", "--appendfsync", "always")
		testkit.Dial(t, s.former.Addr).Expect(ok, "SET", "own", "v")
		s.former.Restart(t)
		s.operate("import", onlyFile(t, s.rejoin(), ".rdb"), "--merge")
		s.dial().Expect(bulk("v"), "GET", "own")
	})
}

func TestAServerTakesNoWriteWhileItIsSaved(t *testing.T) {
	t.Parallel()
	s := startDivergedShard(t, startQuickRedis, "--appendonly", "yes", "--appendfsync", "always")
	s.former.Args = append(s.former.Args, "--repl-diskless-sync-delay", "600")
	s.former.Restart(t)
	s.network.Up()
	testkit.Eventually(t, "the snapshot is asked for", func() bool { return strings.Contains(s.former.Output(), "Delay next BGSAVE") })
	writer, operator := testkit.Dial(t, s.former.Addr), testkit.Dial(t, s.former.Addr)
	writer.Send("SET", "own", "v")
	testkit.Eventually(t, "the write waits", func() bool { return infoOf(t, s.former)["blocked_clients"] == "1" })
	expectIn(t, s.operate("status"), "follows once they are saved")
	operator.Expect(ok, "CONFIG", "SET", "repl-diskless-sync-delay", "0")
	onlyFile(t, s.awaitSaved(), ".rdb")
	if reply, err := writer.Client.Receive(); err == nil {
		t.Errorf("the write was answered with %q", reply.Raw)
	}
}

func TestAServerWhoseWritesCannotBeSavedKeepsThemAndTakesNoMore(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		s := startDivergedShard(t, start)
		testkit.Dial(t, s.former.Addr).Expect(ok, "SET", "own", "v")
		must(t, os.WriteFile(s.folder(), nil, 0o600))
		s.network.Up()
		testkit.Eventually(t, "status says why", func() bool { return strings.Contains(s.pool().Shards[0].Replicas[0].Problem, "not a directory") })
		testkit.Eventually(t, "it follows nobody", func() bool {
			c := testkit.Dial(t, s.former.Addr)
			defer c.Close()
			info, _ := c.Client.Do("INFO", "replication") // Its connections are closed on the way.
			return strings.Contains(info.String(), "master_port:0")
		})
		direct := testkit.Dial(t, s.former.Addr)
		direct.Expect(bulk("v"), "GET", "own")
		direct.ExpectError([]string{"SET", "more", "v"}, "READONLY")

		must(t, os.Remove(s.folder()))
		expectIn(t, readFile(t, onlyFile(t, s.awaitSaved(), ".aof")), "own")
	})
}

func TestAReplicaThatAForcedPromotionPassesOverHasItsWritesSaved(t *testing.T) {
	t.Parallel()
	primary, behind, ahead := startStore(t), startStore(t), startStore(t)
	s := divergedShard{keyway: startReplicated(t, patientPool, primary, behind, ahead), former: ahead}
	setOnAll(s.dial(), 2, "v")
	s.operate("failover", "freeze")
	testkit.Dial(t, behind.Addr).Expect(ok, "REPLICAOF", "127.0.0.1", "0")
	s.dial().Expect(ok, "SET", "own", "v")
	testkit.Eventually(t, "one replica has the write", func() bool { return keysOn(t, ahead.Addr) == 2 })
	primary.Kill()
	s.operate("failover", "promote", "a", "--to", behind.Addr, "--force")
	s.operate("failover", "thaw")
	primary.Restart(t)
	expectIn(t, readFile(t, onlyFile(t, s.awaitSaved(), ".aof")), "own")
}
