package backend_test

import (
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/resp"
	"keyway/internal/testkit"
)

func expectSyncs(t *testing.T, primary *testkit.Conn, full, partial int) {
	t.Helper()
	awaitInfo(t, primary, "sync_partial_ok", partial)
	if got := infoNumber(t, primary, "sync_full"); got != full {
		t.Errorf("there were %d full resynchronizations, want %d", got, full)
	}
}

func TestEffectsArePassedOnInDeterministicForm(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, c := openStore(t, "dir", dir, "appendonly", "yes")
	waiter := testkit.Dial(t, s.address)
	waiter.Send("BLPOP", "none", "queue", "0")
	awaitInfo(t, c, "blocked_clients", 1)
	mustDo(t, c, "RPUSH queue x", "DEL none", "GET none", "SET a 1 NX EXAT 9000000000", "INCRBYFLOAT a 0.5", "EXPIRE a -1", "SADD s m", "SPOP s",
		"SET gone v PXAT 1", "GET gone", "XADD log MAXLEN ~ 0 5-* f v", "PUBLISH channel text", "MULTI", "SET b 1", "SELECT 1", "SET b 2", "EXEC")
	c.Do("EVAL", "redis.call('SET', 'c', 1) redis.set_repl(redis.REPL_REPLICA) redis.call('SET', 'c', 2)", "0")
	mustDo(t, c, "CONFIG SET maxmemory-policy allkeys-random", "FLUSHALL", "SET victim v", "CONFIG SET maxmemory 1")
	want := encode("SELECT 0", "RPUSH queue x", "LPOP queue", "SET a 1 PXAT 9000000000000", "SET a 1.5 KEEPTTL", "DEL a", "SADD s m", "SREM s m",
		"SET gone v PXAT 1", "DEL gone", "XADD log MAXLEN = 0 5-0 f v", "MULTI", "SET b 1", "SELECT 1", "SET b 2", "EXEC", "SET c 1", "FLUSHALL", "SET victim v", "DEL victim")
	if got := readFile(t, filepath.Join(dir, "appendonlydir", "appendonly.aof.1.incr.aof")); got != want {
		t.Errorf("the log holds\n%q, want\n%q", got, want)
	}
}

func TestAReplicaContinuesFromTheBacklogOrElseStartsOver(t *testing.T) {
	t.Parallel()
	for name, primary := range map[string]string{
		"store": startStore(t, "repl-backlog-size", "16kb"), "redis": testkit.StartRedis(t, "--repl-backlog-size", "16kb", "--repl-diskless-sync", "no").Addr,
	} {
		t.Run(name, func(t *testing.T) {
			relay, c := testkit.NewRelay(t, primary), testkit.Dial(t, primary)
			s, replica := openStore(t)
			follow(t, replica, relay.Addr)
			mustDo(t, c, "SELECT 2", "INCR a")
			awaitCatchUp(t, c, replica)
			for index, missed := range []int{1, 3000} {
				relay.Down()
				awaitInfo(t, c, "connected_slaves", 0)
				pipeline(t, c, missed, func(n string) []string { return []string{"APPEND", "a", strings.Repeat(n, 30)} })
				relay.Up()
				awaitCatchUp(t, c, replica)
				expectSyncs(t, c, 1+index, 1)
				expectContents(t, s.address, contentsOf(t, primary))
			}
		})
	}
}

func TestAPromotionInAChainNeedsNoFullResynchronization(t *testing.T) {
	t.Parallel()
	for name, addresses := range map[string][3]string{
		"a store is promoted": {testkit.StartRedis(t, "--repl-diskless-sync-delay", "0").Addr, startStore(t), testkit.StartRedis(t).Addr},
		"redis is promoted":   {startStore(t), testkit.StartRedis(t, "--repl-diskless-sync-delay", "0").Addr, startStore(t)},
		"stores only":         {startStore(t), startStore(t), startStore(t)},
	} {
		t.Run(name, func(t *testing.T) {
			first, second, third := testkit.Dial(t, addresses[0]), testkit.Dial(t, addresses[1]), testkit.Dial(t, addresses[2])
			follow(t, second, addresses[0])
			mustDo(t, first, "CONFIG SET repl-ping-replica-period 3600", "SELECT 4", "INCR a")
			awaitCatchUp(t, first, second)
			follow(t, third, addresses[1]) // The stream will not say again which database it is in.
			mustDo(t, first, "INCR a")
			awaitCatchUp(t, first, third)
			oldID := infoField(first, "master_replid")

			mustDo(t, second, "REPLICAOF NO ONE", "SELECT 4", "INCR a")
			follow(t, first, addresses[1])
			awaitCatchUp(t, second, first)
			awaitCatchUp(t, second, third)
			expectSyncs(t, second, 1, 2)
			awaitText(t, second, "master_replid2", oldID)
			mustDo(t, third, "SELECT 4")
			third.Expect("$1\r\n3\r\n", "GET", "a")
			first.Expect("$1\r\n3\r\n", "GET", "a")
		})
	}
}

func primaryAt(address string) string { return strings.Replace(address, ":", " ", 1) }

func TestBothEndsContinueAfterARestartFromTheirSnapshots(t *testing.T) {
	t.Parallel()
	ofPrimary := []string{"dir", t.TempDir(), "save", "3600 1", "port", strconv.Itoa(testkit.FreePort(t))}
	primary, c := openStore(t, ofPrimary...)
	ofReplica := []string{"dir", t.TempDir(), "save", "3600 1", "replicaof", primaryAt(primary.address)}
	replica, r := openStore(t, ofReplica...)
	mustDo(t, c, "INCR a")
	awaitCatchUp(t, c, r)
	replica.mustStop(t)
	mustDo(t, c, "INCR a")
	_, r = openStore(t, ofReplica...)
	expectSyncs(t, c, 1, 1)
	mustDo(t, c, "INCR a")
	primary.mustStop(t)
	_, c = openStore(t, ofPrimary...)
	mustDo(t, c, "INCR a")
	awaitCatchUp(t, c, r)
	expectSyncs(t, c, 0, 1)
	r.Expect("$1\r\n4\r\n", "GET", "a")
}

func TestAPrimaryThatReturnsFromAnOlderSnapshotContinuesInTheRightDatabase(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	p := newPair(t, startStore(t, "dir", dir), startStore(t))
	mustDo(t, p.toPrimary, "SELECT 4", "INCR a", "SAVE", "INCR a")
	awaitCatchUp(t, p.toPrimary, p.toReplica)
	mustDo(t, p.toReplica, "REPLICAOF NO ONE")
	returned, c := openStore(t, "dir", copyOf(t, dir), "replicaof", primaryAt(p.replica))
	awaitCatchUp(t, p.toReplica, c)
	expectSyncs(t, p.toReplica, 0, 1)
	expectContents(t, returned.address, contentsOf(t, p.replica))
}

func TestAReplicaThatIsStillLoadingStaysAttachedAndConfirmsNothing(t *testing.T) {
	t.Parallel()
	primary, c := openStore(t, "repl-timeout", "2")
	mustDo(t, c, "SET early v")
	loading := testkit.Dial(t, primary.address)
	loading.SendRaw(encode("PSYNC ? -1", "REPLCONF ACK 0"))
	awaitText(t, c, "slave0", "online")
	for until := infoNumber(t, c, "uptime_in_seconds") + 4; infoNumber(t, c, "uptime_in_seconds") < until; {
		loading.SendRaw("\n")
		c.Expect(":0\r\n", "WAIT", "1", "50")
	}
	awaitInfo(t, c, "connected_slaves", 1)
	awaitInfo(t, c, "connected_slaves", 0) // Now it is silent.
}

func TestAReplicaLogsWhatItIsSent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	primary, c := openStore(t)
	replica, r := openStore(t, "dir", dir, "appendonly", "yes", "appendfsync", "always")
	mustDo(t, r, "SET former v")
	addEveryType(t, c)
	follow(t, r, primary.address)
	mustDo(t, c, "SET later v")
	c.Expect("*2\r\n:0\r\n:1\r\n", "WAITAOF", "0", "1", "0")
	expectContents(t, startStore(t, "dir", copyOf(t, dir), "appendonly", "yes"), contentsOf(t, primary.address))
	replica.mustStop(t)
}

func TestAReplicaHidesExpiredKeysAndLeavesTheirDeletionToThePrimary(t *testing.T) {
	t.Parallel()
	primary, c := openStore(t)
	relay := testkit.NewRelay(t, primary.address)
	_, r := openStore(t)
	follow(t, r, relay.Addr)
	sendAll(c, "SET a v PXAT 1", "HSETEX h PX 1 FIELDS 1 f v", "CLIENT PAUSE 600000 WRITE")
	awaitCatchUp(t, c, r)
	testkit.Eventually(t, "the field to expire", func() bool { return r.Do("HGET", "h", "f").Null })
	for _, either := range []*testkit.Conn{r, c} {
		either.Expect(null, "GET", "a")
		either.Expect(":2\r\n", "DBSIZE")
	}
	mustDo(t, c, "CLIENT UNPAUSE")
	testkit.Eventually(t, "the deletions to arrive", func() bool { return r.Do("DBSIZE").Int == 0 })
}

func TestAReplicaRefusesWhatRedisRefuses(t *testing.T) {
	t.Parallel()
	nobody := primaryAt(testkit.FreeAddress(t))
	var transcripts [2][]string
	for index, address := range []string{testkit.StartRedis(t).Addr, startStore(t)} {
		c, waiter := testkit.Dial(t, address), testkit.Dial(t, address)
		waiter.Send("BLPOP", "queue", "0")
		awaitInfo(t, c, "blocked_clients", 1)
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
	primary, c := openStore(t, "requirepass", "secret", "min-replicas-to-write", "1")
	relay := testkit.NewRelay(t, primary.address)
	replica, r := openStore(t, "replicaof", primaryAt(relay.Addr), "replica-priority", "7")
	mustDo(t, c, "AUTH secret")
	awaitText(t, r, "master_link_error", "NOAUTH")
	c.ExpectError([]string{"SET", "a", "1"}, "NOREPLICAS")
	mustDo(t, r, "CONFIG SET masterauth secret")
	awaitInfo(t, c, "min_slaves_good_slaves", 1)
	mustDo(t, c, "SET a 1")
	c.Expect(":1\r\n", "WAIT", "1", "0")
	r.Expect("$1\r\n1\r\n", "GET", "a")
	awaitInfo(t, r, "slave_priority", 7)
	if _, port, _ := net.SplitHostPort(replica.address); texts(c.Do("ROLE").Elements[2].Elements[0])[1] != port || texts(r.Do("ROLE"))[3] != "connected" {
		t.Errorf("ROLE is %q and %q", c.Do("ROLE").Raw, r.Do("ROLE").Raw)
	}
	relay.Stall()
	c.Expect(":1\r\n", "WAIT", "1", "0")
	mustDo(t, c, "SET a 2")
	c.Expect(":0\r\n", "WAIT", "1", "20")
	c.Send("WAIT", "1", "0")
	relay.Resume()
	c.ExpectReplies(":1\r\n")

	r.Expect(":1\r\n", "CLIENT", "KILL", "TYPE", "master")
	expectSyncs(t, c, 1, 1)
	awaitInfo(t, c, "connected_slaves", 1)
	c.Expect(":0\r\n", "CLIENT", "KILL", "TYPE", "normal")
	c.Expect(":1\r\n", "CLIENT", "KILL", "TYPE", "replica")
	expectSyncs(t, c, 1, 2)
}

func TestAPausedReplicaAppliesNothingUntilThePauseEnds(t *testing.T) {
	t.Parallel()
	p := newPair(t, startStore(t), startStore(t))
	subscriber := testkit.Dial(t, p.replica)
	subscriber.Do("SUBSCRIBE", "news")
	mustDo(t, p.toReplica, "CLIENT PAUSE 600000 WRITE")
	mustDo(t, p.toPrimary, "SET a 1", "PUBLISH news text")
	p.toPrimary.Expect(":0\r\n", "WAIT", "1", "20")
	p.toReplica.Expect(null, "GET", "a")
	mustDo(t, p.toReplica, "CLIENT UNPAUSE")
	subscriber.ExpectReplies(encode("message news text"))
	p.expectEqual(t)
}

func TestAReplicaIsNotWipedByAPrimaryThatRestartedEmpty(t *testing.T) {
	t.Parallel()
	for name, writes := range map[string][]string{"still empty": nil, "written to since": {"SET new v"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			port := strconv.Itoa(testkit.FreePort(t))
			primary, c := openStore(t, "port", port)
			relay := testkit.NewRelay(t, primary.address)
			replica, r := openStore(t)
			mustDo(t, c, "SET precious v")
			follow(t, r, relay.Addr)
			relay.Down()
			primary.mustStop(t)
			primary, c = openStore(t, "port", port)
			mustDo(t, c, writes...)
			relay.Up()
			awaitText(t, r, "master_link_error", "restarted without its data")
			r.Expect("$1\r\nv\r\n", "GET", "precious")
			follow(t, r, relay.Addr)
			expectContents(t, replica.address, contentsOf(t, primary.address))
		})
	}
}

func TestAReplicaStartsOverAfterACommandThatItLacks(t *testing.T) {
	t.Parallel()
	p := newPair(t, testkit.StartRedis8(t, "--repl-diskless-sync-delay", "0").Addr, startStore(t))
	mustDo(t, p.toPrimary, "XADD log 1-1 f v", "XADD log 1-2 f v", "XDELEX log DELREF IDS 1 1-1", "SET after v")
	awaitCatchUp(t, p.toPrimary, p.toReplica)
	expectContents(t, p.replica, contentsOf(t, p.primary))
}

func TestAReplicaThatDoesNotReadIsClosedAtItsLimit(t *testing.T) {
	t.Parallel()
	primary, c := openStore(t, "client-output-buffer-limit", "replica 2mb 0 0")
	stuck := testkit.Dial(t, primary.address)
	stuck.SendRaw(string(resp.AppendCommand(nil, "PSYNC", "?", "-1")))
	awaitText(t, c, "slave0", "online")
	testkit.Eventually(t, "the replica to be closed", func() bool {
		c.Do("SET", "a", strings.Repeat("v", 1<<20))
		return infoNumber(t, c, "connected_slaves") == 0
	})
	if kept := infoNumber(t, c, "repl_backlog_histlen"); kept > 2<<20 {
		t.Errorf("%d bytes of the stream are still kept", kept)
	}
}
