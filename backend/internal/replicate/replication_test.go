package replicate_test

import (
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func TestEffectsArePassedOnInDeterministicForm(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, c := storetest.Open(t, "dir", dir, "appendonly", "yes")
	waiter := testkit.Dial(t, s.Addr)
	waiter.Send("BLPOP", "none", "queue", "0")
	storetest.AwaitInfo(t, c, "blocked_clients", 1)
	storetest.MustDo(t, c, "RPUSH queue x", "DEL none", "GET none", "SET a 1 NX EXAT 9000000000", "INCRBYFLOAT a 0.5", "EXPIRE a -1", "SADD s m", "SPOP s",
		"SET gone v PXAT 1", "GET gone", "XADD log MAXLEN ~ 0 5-* f v", "PUBLISH channel text", "MULTI", "SET b 1", "SELECT 1", "SET b 2", "EXEC")
	c.Do("EVAL", "redis.call('SET', 'c', 1) redis.set_repl(redis.REPL_REPLICA) redis.call('SET', 'c', 2)", "0")
	storetest.MustDo(t, c, "CONFIG SET maxmemory-policy allkeys-random", "FLUSHALL", "SET victim v", "CONFIG SET maxmemory 1")
	want := storetest.Encode("SELECT 0", "RPUSH queue x", "LPOP queue", "SET a 1 PXAT 9000000000000", "SET a 1.5 KEEPTTL", "DEL a", "SADD s m", "SREM s m",
		"SET gone v PXAT 1", "DEL gone", "XADD log MAXLEN = 0 5-0 f v", "MULTI", "SET b 1", "SELECT 1", "SET b 2", "EXEC", "SET c 1", "FLUSHALL", "SET victim v", "DEL victim")
	if got := storetest.ReadFile(t, filepath.Join(dir, "appendonlydir", "appendonly.aof.1.incr.aof")); got != want {
		t.Errorf("the log holds\n%q, want\n%q", got, want)
	}
}

func TestAReplicaContinuesFromTheBacklogOrElseStartsOver(t *testing.T) {
	t.Parallel()
	for name, primary := range map[string]string{
		"store": storetest.Start(t, "repl-backlog-size", "16kb"), "redis": testkit.StartRedis(t, "--repl-backlog-size", "16kb", "--repl-diskless-sync", "no").Addr,
	} {
		t.Run(name, func(t *testing.T) {
			relay, c := testkit.NewRelay(t, primary), testkit.Dial(t, primary)
			s, replica := storetest.Open(t)
			storetest.Follow(t, replica, relay.Addr)
			storetest.MustDo(t, c, "SELECT 2", "INCR a")
			storetest.AwaitCatchUp(t, c, replica)
			for index, missed := range []int{1, 3000} {
				relay.Down()
				storetest.AwaitInfo(t, c, "connected_slaves", 0)
				storetest.Pipeline(t, c, missed, func(n string) []string { return []string{"APPEND", "a", strings.Repeat(n, 30)} })
				relay.Up()
				storetest.AwaitCatchUp(t, c, replica)
				storetest.ExpectSyncs(t, c, 1+index, 1)
				storetest.ExpectContents(t, s.Addr, storetest.ContentsOf(t, primary))
			}
		})
	}
}

func TestAPromotionInAChainNeedsNoFullResynchronization(t *testing.T) {
	t.Parallel()
	for name, addresses := range map[string][3]string{
		"a store is promoted": {testkit.StartRedis(t, "--repl-diskless-sync-delay", "0").Addr, storetest.Start(t), testkit.StartRedis(t).Addr},
		"redis is promoted":   {storetest.Start(t), testkit.StartRedis(t, "--repl-diskless-sync-delay", "0").Addr, storetest.Start(t)},
		"stores only":         {storetest.Start(t), storetest.Start(t), storetest.Start(t)},
	} {
		t.Run(name, func(t *testing.T) {
			first, second, third := testkit.Dial(t, addresses[0]), testkit.Dial(t, addresses[1]), testkit.Dial(t, addresses[2])
			storetest.Follow(t, second, addresses[0])
			storetest.MustDo(t, first, "CONFIG SET repl-ping-replica-period 3600", "SELECT 4", "INCR a")
			storetest.AwaitCatchUp(t, first, second)
			storetest.Follow(t, third, addresses[1]) // The stream will not say again which database it is in.
			storetest.MustDo(t, first, "INCR a")
			storetest.AwaitCatchUp(t, first, third)
			oldID := storetest.InfoField(first, "master_replid")

			storetest.MustDo(t, second, "REPLICAOF NO ONE", "SELECT 4", "INCR a")
			storetest.Follow(t, first, addresses[1])
			storetest.AwaitCatchUp(t, second, first)
			storetest.AwaitCatchUp(t, second, third)
			storetest.ExpectSyncs(t, second, 1, 2)
			storetest.AwaitText(t, second, "master_replid2", oldID)
			storetest.MustDo(t, third, "SELECT 4")
			third.Expect("$1\r\n3\r\n", "GET", "a")
			first.Expect("$1\r\n3\r\n", "GET", "a")
		})
	}
}

func TestBothEndsContinueAfterARestartFromTheirSnapshots(t *testing.T) {
	t.Parallel()
	ofPrimary := []string{"dir", t.TempDir(), "save", "3600 1", "port", strconv.Itoa(testkit.FreePort(t))}
	primary, c := storetest.Open(t, ofPrimary...)
	ofReplica := []string{"dir", t.TempDir(), "save", "3600 1", "replicaof", storetest.PrimaryAt(primary.Addr)}
	replica, r := storetest.Open(t, ofReplica...)
	storetest.MustDo(t, c, "INCR a")
	storetest.AwaitCatchUp(t, c, r)
	replica.MustStop(t)
	storetest.MustDo(t, c, "INCR a")
	_, r = storetest.Open(t, ofReplica...)
	storetest.ExpectSyncs(t, c, 1, 1)
	storetest.MustDo(t, c, "INCR a")
	primary.MustStop(t)
	_, c = storetest.Open(t, ofPrimary...)
	storetest.MustDo(t, c, "INCR a")
	storetest.AwaitCatchUp(t, c, r)
	storetest.ExpectSyncs(t, c, 0, 1)
	r.Expect("$1\r\n4\r\n", "GET", "a")
}

func TestAPrimaryThatReturnsFromAnOlderSnapshotContinuesInTheRightDatabase(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := newPair(t, storetest.Start(t, "dir", dir), storetest.Start(t))
	storetest.MustDo(t, p.toPrimary, "SELECT 4", "INCR a", "SAVE", "INCR a")
	storetest.AwaitCatchUp(t, p.toPrimary, p.toReplica)
	storetest.MustDo(t, p.toReplica, "REPLICAOF NO ONE")
	returned, c := storetest.Open(t, "dir", storetest.CopyOf(t, dir), "replicaof", storetest.PrimaryAt(p.replica))
	storetest.AwaitCatchUp(t, p.toReplica, c)
	storetest.ExpectSyncs(t, p.toReplica, 0, 1)
	storetest.ExpectContents(t, returned.Addr, storetest.ContentsOf(t, p.replica))
}

func TestAReplicaThatIsStillLoadingStaysAttachedAndConfirmsNothing(t *testing.T) {
	t.Parallel()
	primary, c := storetest.Open(t, "repl-timeout", "2")
	storetest.MustDo(t, c, "SET early v")
	loading := testkit.Dial(t, primary.Addr)
	loading.SendRaw(storetest.Encode("PSYNC ? -1", "REPLCONF ACK 0"))
	storetest.AwaitText(t, c, "slave0", "online")
	for until := storetest.InfoNumber(t, c, "uptime_in_seconds") + 4; storetest.InfoNumber(t, c, "uptime_in_seconds") < until; {
		loading.SendRaw("\n")
		c.Expect(":0\r\n", "WAIT", "1", "50")
	}
	storetest.AwaitInfo(t, c, "connected_slaves", 1)
	storetest.AwaitInfo(t, c, "connected_slaves", 0) // Now it is silent.
}

func TestAReplicaLogsWhatItIsSent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	primary, c := storetest.Open(t)
	replica, r := storetest.Open(t, "dir", dir, "appendonly", "yes", "appendfsync", "always")
	storetest.MustDo(t, r, "SET former v")
	storetest.AddEveryType(t, c)
	storetest.Follow(t, r, primary.Addr)
	storetest.MustDo(t, c, "SET later v")
	c.Expect("*2\r\n:0\r\n:1\r\n", "WAITAOF", "0", "1", "0")
	storetest.ExpectContents(t, storetest.Start(t, "dir", storetest.CopyOf(t, dir), "appendonly", "yes"), storetest.ContentsOf(t, primary.Addr))
	replica.MustStop(t)
}

func TestAReplicaHidesExpiredKeysAndLeavesTheirDeletionToThePrimary(t *testing.T) {
	t.Parallel()
	primary, c := storetest.Open(t)
	relay := testkit.NewRelay(t, primary.Addr)
	_, r := storetest.Open(t)
	storetest.Follow(t, r, relay.Addr)
	storetest.SendAll(c, "SET a v PXAT 1", "HSETEX h PX 1 FIELDS 1 f v", "CLIENT PAUSE 600000 WRITE")
	storetest.AwaitCatchUp(t, c, r)
	testkit.Eventually(t, "the field to expire", func() bool { return r.Do("HGET", "h", "f").Null })
	for _, either := range []*testkit.Conn{r, c} {
		either.Expect(null, "GET", "a")
		either.Expect(":2\r\n", "DBSIZE")
	}
	storetest.MustDo(t, c, "CLIENT UNPAUSE")
	testkit.Eventually(t, "the deletions to arrive", func() bool { return r.Do("DBSIZE").Int == 0 })
}

func TestAReplicaRefusesWhatRedisRefuses(t *testing.T) {
	t.Parallel()
	nobody := storetest.PrimaryAt(testkit.FreeAddress(t))
	var transcripts [2][]string
	for index, address := range []string{testkit.StartRedis(t).Addr, storetest.Start(t)} {
		c, waiter := testkit.Dial(t, address), testkit.Dial(t, address)
		waiter.Send("BLPOP", "queue", "0")
		storetest.AwaitInfo(t, c, "blocked_clients", 1)
		for _, line := range []string{
			"ROLE", "REPLICAOF 127.0.0.1 x", "REPLICAOF " + nobody, "SLAVEOF " + nobody, "CONFIG GET replicaof", "SET a 1", "GET a", "MULTI", "SET a 1", "EXEC",
			"MULTI", "EVAL return(1) 0", "PUBLISH a b", "EXEC", "WAIT 0 0", "WAITAOF 0 0 0", "PSYNC ? -1", "CONFIG SET replica-read-only no", "SET a 1",
			"CONFIG SET replica-serve-stale-data no", "GET a", "PING", "EVAL return(1) 0", "MULTI", "GET a", "EXEC", "REPLICAOF NO ONE", "GET a",
			"CONFIG SET min-replicas-to-write 1", "SET a 2", "GET a", "MULTI", "SET a 2", "EXEC", "REPLCONF listening-port x", "REPLCONF what ever", "REPLCONF capa",
		} {
			transcripts[index] = append(transcripts[index], line+": "+string(c.Do(strings.Fields(line)...).Raw))
		}
		transcripts[index] = append(transcripts[index], string(waiter.Receive().Raw))
		waiter.ExpectClosed()
		c.ExpectError([]string{"EVAL", "return redis.call('SET', 'a', 1)", "0"}, "NOREPLICAS")
	}
	for index, want := range transcripts[0] {
		if got := transcripts[1][index]; got != want {
			t.Errorf(" got %q\nwant %q", got, want)
		}
	}
}

func TestWaitCountsTheReplicasThatHaveTheClientsWrites(t *testing.T) {
	t.Parallel()
	primary, c := storetest.Open(t, "requirepass", "secret", "min-replicas-to-write", "1")
	relay := testkit.NewRelay(t, primary.Addr)
	replica, r := storetest.Open(t, "replicaof", storetest.PrimaryAt(relay.Addr), "replica-priority", "7")
	storetest.MustDo(t, c, "AUTH secret")
	storetest.AwaitText(t, r, "master_link_error", "NOAUTH")
	c.ExpectError([]string{"SET", "a", "1"}, "NOREPLICAS")
	storetest.MustDo(t, r, "CONFIG SET masterauth secret")
	storetest.AwaitInfo(t, c, "min_slaves_good_slaves", 1)
	storetest.MustDo(t, c, "SET a 1")
	c.Expect(":1\r\n", "WAIT", "1", "0")
	r.Expect("$1\r\n1\r\n", "GET", "a")
	storetest.AwaitInfo(t, r, "slave_priority", 7)
	if _, port, _ := net.SplitHostPort(replica.Addr); storetest.Texts(c.Do("ROLE").Elements[2].Elements[0])[1] != port || storetest.Texts(r.Do("ROLE"))[3] != "connected" {
		t.Errorf("ROLE is %q and %q", c.Do("ROLE").Raw, r.Do("ROLE").Raw)
	}
	relay.Stall()
	c.Expect(":1\r\n", "WAIT", "1", "0")
	storetest.MustDo(t, c, "SET a 2")
	c.Expect(":0\r\n", "WAIT", "1", "20")
	c.Send("WAIT", "1", "0")
	relay.Resume()
	c.ExpectReplies(":1\r\n")

	r.Expect(":1\r\n", "CLIENT", "KILL", "TYPE", "master")
	storetest.ExpectSyncs(t, c, 1, 1)
	storetest.AwaitInfo(t, c, "connected_slaves", 1)
	c.Expect(":0\r\n", "CLIENT", "KILL", "TYPE", "normal")
	c.Expect(":1\r\n", "CLIENT", "KILL", "TYPE", "replica")
	storetest.ExpectSyncs(t, c, 1, 2)
}

func TestAPausedReplicaAppliesNothingUntilThePauseEnds(t *testing.T) {
	t.Parallel()
	p := newPair(t, storetest.Start(t), storetest.Start(t))
	subscriber := testkit.Dial(t, p.replica)
	subscriber.Do("SUBSCRIBE", "news")
	storetest.MustDo(t, p.toReplica, "CLIENT PAUSE 600000 WRITE")
	storetest.MustDo(t, p.toPrimary, "SET a 1", "PUBLISH news text")
	p.toPrimary.Expect(":0\r\n", "WAIT", "1", "20")
	p.toReplica.Expect(null, "GET", "a")
	storetest.MustDo(t, p.toReplica, "CLIENT UNPAUSE")
	subscriber.ExpectReplies(storetest.Encode("message news text"))
	p.expectEqual(t)
}

func TestAReplicaIsNotWipedByAPrimaryThatRestartedEmpty(t *testing.T) {
	t.Parallel()
	for name, writes := range map[string][]string{"still empty": nil, "written to since": {"SET new v"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			port := strconv.Itoa(testkit.FreePort(t))
			primary, c := storetest.Open(t, "port", port)
			relay := testkit.NewRelay(t, primary.Addr)
			replica, r := storetest.Open(t)
			storetest.MustDo(t, c, "SET precious v")
			storetest.Follow(t, r, relay.Addr)
			relay.Down()
			primary.MustStop(t)
			primary, c = storetest.Open(t, "port", port)
			storetest.MustDo(t, c, writes...)
			relay.Up()
			storetest.AwaitText(t, r, "master_link_error", "restarted without its data")
			r.Expect("$1\r\nv\r\n", "GET", "precious")
			storetest.Follow(t, r, relay.Addr)
			storetest.ExpectContents(t, replica.Addr, storetest.ContentsOf(t, primary.Addr))
		})
	}
}

func TestAPrimaryThatRestartedFromAnOlderSnapshotIsCopiedOnlyAfterAWhile(t *testing.T) {
	t.Parallel()
	settings := []string{"port", strconv.Itoa(testkit.FreePort(t)), "dir", t.TempDir(), "save", ""}
	primary, c := storetest.Open(t, settings...)
	_, r := storetest.Open(t)
	storetest.Follow(t, r, primary.Addr)
	storetest.MustDo(t, c, "SET k saved", "SAVE", "SET k newer")
	storetest.AwaitCatchUp(t, c, r)
	primary.MustStop(t)
	restartedAt := time.Now()
	storetest.Open(t, settings...)
	testkit.Eventually(t, "the replica to follow", func() bool { return r.Do("GET", "k").String() == "saved" })
	if kept := time.Since(restartedAt); kept < 5*time.Second {
		t.Errorf("the replica kept its newer write for only %v", kept)
	}
}

func TestAReplicaStartsOverAfterACommandThatItLacks(t *testing.T) {
	t.Parallel()
	p := newPair(t, testkit.StartRedis8(t, "--repl-diskless-sync-delay", "0").Addr, storetest.Start(t))
	storetest.MustDo(t, p.toPrimary, "XADD log 1-1 f v", "XADD log 1-2 f v", "XCFGSET log IDMP-DURATION 50", "SET after v")
	storetest.AwaitInfo(t, p.toPrimary, "sync_full", 2)
	storetest.AwaitCatchUp(t, p.toPrimary, p.toReplica)
	storetest.ExpectContents(t, p.replica, storetest.ContentsOf(t, p.primary))
}

func TestAReplicaThatDoesNotReadIsClosedAtItsLimit(t *testing.T) {
	t.Parallel()
	primary, c := storetest.Open(t, "client-output-buffer-limit", "replica 2mb 0 0")
	stuck := testkit.Dial(t, primary.Addr)
	stuck.SendRaw(string(resp.AppendCommand(nil, "PSYNC", "?", "-1")))
	storetest.AwaitText(t, c, "slave0", "online")
	testkit.Eventually(t, "the replica to be closed", func() bool {
		c.Do("SET", "a", strings.Repeat("v", 1<<20))
		return storetest.InfoNumber(t, c, "connected_slaves") == 0
	})
	if kept := storetest.InfoNumber(t, c, "repl_backlog_histlen"); kept > 2<<20 {
		t.Errorf("%d bytes of the stream are still kept", kept)
	}
}
