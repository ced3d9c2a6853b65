package proxy_test

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/testkit"
)

// pair is a proxy over one shard with one replica. Relay 0 leads to the primary, relay 1 to the replica.
type pair struct {
	*fixture
	primary, replica *testkit.Conn
}

func startPair(t *testing.T, kind shardKind, options ...option) *pair {
	t.Helper()
	f := prepare(t, kind, append(options, withShards(2), withRelays)...)
	f.config.Shards[0].Replicas = []conf.Address{f.config.Shards[1].Primary}
	f.config.Shards, f.config.Routing.Shards = f.config.Shards[:1], f.config.Routing.Shards[:1]
	p := &pair{f, f.dialShard(0), f.dialShard(1)}
	p.primary.Do("CONFIG", "SET", "repl-diskless-sync-delay", "0") // Only Redis has one.
	p.attach()
	f.serve()
	return p
}

func (p *pair) attach() {
	host, port, _ := net.SplitHostPort(p.shards[0])
	p.replica.Expect(ok, "REPLICAOF", host, port)
	testkit.Eventually(p.t, "the replica has attached", func() bool { return infoField(p.replica, "replication", "master_link_status") == "up" })
	p.awaitReplica()
}

func (p *pair) awaitReplica() {
	p.primary.Do("PUBLISH", "offset", "")
	p.primary.Expect(integer(1), "WAIT", "1", "0")
}

func (p *pair) promote() {
	p.t.Helper()
	p.replica.Expect(ok, "REPLICAOF", "NO", "ONE")
	was := p.config.Shards[0]
	if err := p.server.SetShards(poolName, []conf.Shard{{Name: was.Name, Primary: was.Replicas[0], Replicas: []conf.Address{was.Primary}}}); err != nil {
		p.t.Fatal(err)
	}
}

func (p *pair) awaitSent(requests int64) {
	p.t.Helper()
	testkit.Eventually(p.t, "the requests have left", func() bool {
		shard := p.stats().Shards[0]
		return shard.Waiting == requests && shard.Unsent == 0
	})
}

func TestRequestsWaitForTheNextPrimary(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		p := startPair(t, kind)
		plain, scripted, watching := p.dial(), p.dial(), p.dial()
		digest := scripted.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
		p.relays[0].Down()
		testkit.Eventually(t, "the links are closed", func() bool { return p.stats().Shards[0].Links == 0 })

		plain.SendRaw("INCR a\r\nMULTI\r\nINCR a\r\nEXEC\r\nMGET a a\r\n")
		scripted.Send("EVALSHA", digest, "1", "b")
		watching.Send("WATCH", "c")
		p.awaitRequests("mget", 1)
		testkit.Eventually(t, "several attempts have failed", func() bool { return p.stats().Shards[0].LinkErrors > 8 })
		p.promote()

		plain.ExpectReplies(integer(1), ok, queued, "*1\r\n"+integer(2), array("2", "2"))
		scripted.ExpectReplies(integer(1))
		watching.SendRaw("MULTI\r\nINCR c\r\nEXEC\r\n")
		watching.ExpectReplies(ok, ok, queued, "*1\r\n"+integer(1))
		p.primary.Expect(integer(0), "DBSIZE")
	})
}

func TestSentReadsAreRepeatedAndSentWritesAreNot(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		p := startPair(t, kind, withLoops(1))
		reader, writer, transacting := p.dial(), p.dial(), p.dial()
		writer.SendRaw("MULTI\r\nSET k 1\r\nEXEC\r\n") // A connection's first transaction waits for the reply to MULTI.
		writer.ExpectReplies(ok, queued, "*1\r\n"+ok)
		p.relays[0].DelayReplies()
		reader.SendRaw("GET k\r\n")
		p.awaitSent(1)
		writer.SendRaw("GET k\r\nINCR k\r\nGET k\r\n")
		transacting.SendRaw("MULTI\r\nGET k\r\nINCR other\r\nEXEC\r\n")
		p.awaitSent(8)
		testkit.Eventually(t, "the writes are applied", func() bool {
			return p.primary.Do("MGET", "k", "other").Elements[1].String() == "1" && p.primary.Do("GET", "k").String() == "2"
		})
		p.awaitReplica()
		p.promote()

		reader.ExpectReplies(bulk("2"))
		expectError(t, writer.Receive(), "its primary has been replaced") // It would have seen the INCR.
		expectError(t, writer.Receive(), "may have been applied")
		writer.ExpectReplies(bulk("2"))
		transacting.ExpectReplies(ok, queued, queued)
		expectError(t, transacting.Receive(), "may have been applied")
		reader.Expect(array("2", "1"), "MGET", "k", "other")
	})
}

func TestUnsentWritesGoToTheNextPrimaryOnce(t *testing.T) {
	t.Parallel()
	p := startPair(t, ownStore, withLoops(1))
	big, c := p.dial(), p.dial()
	digest := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
	p.relays[0].Stall()
	// Nothing else can be dispatched behind a congested link, so fill only the kernel's buffers.
	padding, sent := string(make([]byte, 64<<10)), int64(0)
	for p.stats().Shards[0].Unsent < 2 {
		big.Send("SET", "padding", padding)
		sent++
		p.awaitRequests("set", uint64(sent))
	}
	c.SendRaw("INCR k\r\nMULTI\r\nINCR k\r\nEXEC\r\nEVALSHA " + digest + " 1 k\r\n")
	p.awaitRequests("evalsha", 1)
	p.promote()
	c.ExpectReplies(integer(1), ok, queued, "*1\r\n"+integer(2), integer(3))
	expectError(t, big.Receive(), "may have been applied")
}

func TestEachRequestWaitsForAPrimaryOnlyItsOwnTimeout(t *testing.T) {
	t.Parallel()
	p := startPair(t, ownStore, withLoops(1), withTimeout(time.Second))
	p.relays[0].Down()
	c := p.dial()
	c.Send("INCR", "k")
	first := make(chan string)
	go func() {
		reply, _ := c.TryReceive()
		first <- reply.String()
	}()
	// Others keep joining the queue, so some are young when the first gives up.
	later, sent := p.dial(), 0
	for waiting := true; waiting; sent++ {
		later.Send("INCR", "k")
		select {
		case failure := <-first:
			if want := "it has had no primary for 1s"; !strings.Contains(failure, want) || !strings.HasSuffix(failure, "was not applied") {
				t.Fatalf("got %q, want %q", failure, want)
			}
			waiting = false
		case <-time.After(10 * time.Millisecond):
		}
	}
	p.promote()
	applied := 0
	for range sent {
		if reply := later.Receive(); reply.Err() == nil {
			applied++
		} else {
			expectError(t, reply, "was not applied")
		}
	}
	if got := later.Do("GET", "k").String(); applied == 0 || got != strconv.Itoa(applied) {
		t.Errorf("%d of %d writes were acknowledged, and the counter is %s", applied, sent, got)
	}
}

func TestAPrimaryThatHasBecomeAReplicaIsNotUsed(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		p := startPair(t, kind)
		p.primary.Expect(ok, "REPLICAOF", "127.0.0.1", strconv.Itoa(testkit.FreePort(t)))
		c := p.dial()
		c.Send("INCR", "k")
		testkit.Eventually(t, "it has been turned down", func() bool { return p.stats().Shards[0].LinkErrors > 1 })
		p.promote()
		c.ExpectReplies(integer(1))
	})
}

func TestWaitersAndSubscribersFollowTheNextPrimary(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		p := startPair(t, kind)
		popper, mover, reader, subscriber, c := p.dial(), p.dial(), p.dial(), p.dial(), p.dial()
		popper.Send("BLPOP", "q", "0")
		mover.Send("BLMOVE", "from", "to", "LEFT", "LEFT", "0")
		reader.Send("XREAD", "BLOCK", "0", "STREAMS", "s", "$")
		subscriber.Do("SUBSCRIBE", "news")
		subscriber.Do("PSUBSCRIBE", "+*")
		testkit.Eventually(t, "all three wait", func() bool {
			return infoField(p.primary, "stats", "tracking_total_keys") == "3" && p.stats().Shards[0].Waiting == 0
		})
		p.relays[0].Down()
		p.promote()

		oldHost, oldPort, _ := net.SplitHostPort(p.relays[0].Addr)
		newHost, newPort, _ := net.SplitHostPort(p.relays[1].Addr)
		subscriber.ExpectReplies(array("pmessage", "+*", "+switch-master", "s0 "+oldHost+" "+oldPort+" "+newHost+" "+newPort))
		c.Do("RPUSH", "q", "x")
		popper.ExpectReplies(array("q", "x"))
		c.Do("RPUSH", "from", "y")
		mover.ExpectReplies(bulk("y"))
		c.Do("XADD", "s", "1-1", "f", "v")
		if got := reader.Receive(); len(got.Elements) != 1 {
			t.Errorf("XREAD gave %q", got.Raw)
		}
		testkit.Eventually(t, "the proxy has subscribed", func() bool { return p.replica.Do("PUBLISH", "news", "again").Int > 0 })
		subscriber.ExpectReplies(array("message", "news", "again"))
		popper.Expect("*-1\r\n", "BLPOP", "q", "0.01")
	})
}

func withWriteAck(prefixes ...string) option {
	return withConfig(func(p *conf.Pool) { p.WriteAck = conf.WriteAck{Replica: true, Prefixes: prefixes} })
}

func TestAConfirmedWriteIsOnTheReplica(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		p := startPair(t, kind, withWriteAck())
		c := p.dial()
		for round := range 50 {
			value := strconv.Itoa(round)
			c.SendRaw("GET k\r\nSET k " + value + "\r\nGET k\r\nMULTI\r\nSET tx " + value + "\r\nEXEC\r\n")
			c.Receive()
			c.ExpectReplies(ok, bulk(value), ok, queued, "*1\r\n"+ok)
			p.replica.Expect(array(value, value), "MGET", "k", "tx")
		}
	})
}

func TestWithoutAReplicaOnlyCoveredWritesAreInDoubt(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		p := startPair(t, kind, withWriteAck("lock:"), withTimeout(modestTimeout))
		p.primary.Do("RPUSH", "lock:queue", "x")
		p.replica.Expect(ok, "REPLICAOF", "NO", "ONE")
		writes := [][]string{
			{"SET lock:a 1"}, {"MSET plain 1 lock:b 1"}, {"EVAL \"return redis.call('INCR',KEYS[1])\" 1 lock:c"}, {"BLPOP lock:queue 0"},
			{"MULTI", "SET lock:d 1", "EXEC"}, {"WATCH lock:e", "MULTI", "SET lock:e 1", "EXEC"}, {"HELLO 3", "CLIENT TRACKING ON", "SET lock:f 1"},
		}
		var clients []*testkit.Conn
		for _, lines := range writes {
			c := p.dial()
			for _, line := range lines[:len(lines)-1] {
				c.SendRaw(line + "\r\n")
				c.Receive()
			}
			clients = append(clients, c)
		}
		for i, c := range clients {
			c.SendRaw(writes[i][len(writes[i])-1] + "\r\nSET free 1\r\nGET free\r\n")
		}
		for _, c := range clients {
			expectError(t, c.Receive(), "no replica has confirmed", "may have been applied")
			c.ExpectReplies(ok, bulk("1"))
		}
		p.attach()
		clients[0].Expect(ok, "SET", "lock:a", "2")
	})
}

func withReadsFrom(policy conf.ReadPolicy, lag time.Duration) option {
	return withConfig(func(p *conf.Pool) { p.ReadFrom, p.MaxReplicaLag = policy, lag })
}

// markReplica gives the key "where" another value on the replica, which shows who answers.
func (p *pair) markReplica() {
	p.primary.Expect(ok, "SET", "where", "primary")
	p.awaitReplica()
	p.replica.Expect(ok, "CONFIG", "SET", "replica-read-only", "no")
	p.replica.Expect(ok, "SET", "where", "replica")
}

func (p *pair) awaitReadsFrom(c *testkit.Conn, server string) {
	p.t.Helper()
	testkit.Eventually(p.t, "the "+server+" answers", func() bool {
		reply := c.Do("GET", "where")
		if reply.Err() != nil {
			p.t.Fatal(reply.Err())
		}
		return reply.String() == server
	})
}

func TestAConnectionReadsItsOwnWritesBesideALaggingReplica(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		p := startPair(t, kind, withReadsFrom(conf.ReadPreferReplica, time.Minute))
		p.markReplica()
		writer, other := p.dial(), p.dial()
		p.awaitReadsFrom(writer, "replica")
		p.replica.Expect(ok, "CLIENT", "PAUSE", "60000", "WRITE") // It stops applying its primary's stream.
		writer.SendRaw("GET k\r\nSET k new\r\nGET k\r\n")
		writer.ExpectReplies("$-1\r\n", ok, bulk("new"))
		for polls := p.relays[1].Received(); p.relays[1].Received() < polls+100; {
			writer.Expect(array("new", "primary"), "MGET", "k", "where")
		}
		p.awaitReadsFrom(other, "replica")
		p.replica.Expect(ok, "CLIENT", "UNPAUSE")
		p.awaitReadsFrom(writer, "replica")
		writer.Expect(bulk("new"), "GET", "k")
	})
}

func TestAReplicaThatLagsOrFailsIsPassedOver(t *testing.T) {
	t.Parallel()
	p := startPair(t, stockRedis, withReadsFrom(conf.ReadPreferReplica, 500*time.Millisecond))
	p.markReplica()
	c := p.dial()
	p.awaitReadsFrom(c, "replica")
	p.replica.Expect(ok, "CLIENT", "PAUSE", "60000", "WRITE")
	p.primary.Expect(ok, "SET", "k", "v")
	p.awaitReadsFrom(c, "primary")
	p.replica.Expect(ok, "CLIENT", "UNPAUSE")

	testkit.Eventually(t, "a read has been under way to a replica that failed", func() bool {
		p.awaitReadsFrom(c, "replica")
		gets := p.stats().Commands["get"].Requests
		p.relays[1].Stall()
		c.Send("GET", "where")
		p.awaitRequests("get", gets+1)
		p.relays[1].Reset()
		p.relays[1].Resume()
		c.ExpectReplies(bulk("primary"))
		return p.stats().Shards[0].Resumed > 0
	})
}

func TestReadsFromAnyServerAreSpread(t *testing.T) {
	t.Parallel()
	p := startPair(t, ownStore, withReadsFrom(conf.ReadAny, time.Minute), withLoops(1))
	p.markReplica()
	clients := []*testkit.Conn{p.dial(), p.dial()}
	testkit.Eventually(t, "each server has one client", func() bool {
		answers := []string{clients[0].Do("GET", "where").String(), clients[1].Do("GET", "where").String()}
		return slices.Contains(answers, "primary") && slices.Contains(answers, "replica")
	})
	for _, c := range clients {
		c.Expect(ok, "WATCH", "where")
		c.Expect(bulk("primary"), "GET", "where")
	}
}
