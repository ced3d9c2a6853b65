package pool_test

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func awaitReadsFrom(p *Pair, c *testkit.Conn, server string) {
	p.T.Helper()
	testkit.Eventually(p.T, "the "+server+" answers", func() bool {
		reply := c.Do("GET", "where")
		if reply.Err() != nil {
			p.T.Fatal(reply.Err())
		}
		return reply.String() == server
	})
}

// markReplica gives the key "where" another value on the replica, which shows who answers.
func markReplica(p *Pair) {
	p.Primary.Expect(OK, "SET", "where", "primary")
	p.AwaitReplica()
	p.Replica.Expect(OK, "CONFIG", "SET", "replica-read-only", "no")
	p.Replica.Expect(OK, "SET", "where", "replica")
}

func TestRequestsWaitForTheNextPrimary(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind)
		plain, scripted, watching := p.Dial(), p.Dial(), p.Dial()
		digest := scripted.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
		p.Relays[0].Down()
		testkit.Eventually(t, "the links are closed", func() bool { return p.Stats().Shards[0].Links == 0 })

		plain.SendRaw("INCR a\r\nMULTI\r\nINCR a\r\nEXEC\r\nMGET a a\r\n")
		scripted.Send("EVALSHA", digest, "1", "b")
		watching.Send("WATCH", "c")
		p.AwaitRequests("mget", 1)
		testkit.Eventually(t, "several attempts have failed", func() bool { return p.Stats().Shards[0].LinkErrors > 8 })
		p.Promote()

		plain.ExpectReplies(Integer(1), OK, Queued, "*1\r\n"+Integer(2), Array("2", "2"))
		scripted.ExpectReplies(Integer(1))
		watching.SendRaw("MULTI\r\nINCR c\r\nEXEC\r\n")
		watching.ExpectReplies(OK, OK, Queued, "*1\r\n"+Integer(1))
		p.Primary.Expect(Integer(0), "DBSIZE")
	})
}

func TestSentReadsAreRepeatedAndSentWritesAreNot(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind, WithLoops(1))
		reader, writer, transacting := p.Dial(), p.Dial(), p.Dial()
		writer.SendRaw("MULTI\r\nSET k 1\r\nEXEC\r\n") // A connection's first transaction waits for the reply to MULTI.
		writer.ExpectReplies(OK, Queued, "*1\r\n"+OK)
		p.Relays[0].DelayReplies()
		reader.SendRaw("GET k\r\n")
		p.AwaitSent(1)
		writer.SendRaw("GET k\r\nINCR k\r\nGET k\r\n")
		transacting.SendRaw("MULTI\r\nGET k\r\nINCR other\r\nEXEC\r\n")
		p.AwaitSent(8)
		testkit.Eventually(t, "the writes are applied", func() bool {
			return p.Primary.Do("MGET", "k", "other").Elements[1].String() == "1" && p.Primary.Do("GET", "k").String() == "2"
		})
		p.AwaitReplica()
		p.Promote()

		reader.ExpectReplies(Bulk("2"))
		ExpectError(t, writer.Receive(), "its primary has been replaced") // It would have seen the INCR.
		ExpectError(t, writer.Receive(), "may have been applied")
		writer.ExpectReplies(Bulk("2"))
		transacting.ExpectReplies(OK, Queued, Queued)
		ExpectError(t, transacting.Receive(), "may have been applied")
		reader.Expect(Array("2", "1"), "MGET", "k", "other")
	})
}

func TestUnsentWritesGoToTheNextPrimaryOnce(t *testing.T) {
	t.Parallel()
	p := StartPair(t, OwnStore, WithLoops(1))
	big, c := p.Dial(), p.Dial()
	digest := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
	p.Relays[0].Stall()
	// Nothing else can be dispatched behind a congested link, so fill only the kernel's buffers.
	padding, sent := string(make([]byte, 64<<10)), int64(0)
	for p.Stats().Shards[0].Unsent < 2 {
		big.Send("SET", "padding", padding)
		sent++
		p.AwaitRequests("set", uint64(sent))
	}
	c.SendRaw("INCR k\r\nMULTI\r\nINCR k\r\nEXEC\r\nEVALSHA " + digest + " 1 k\r\n")
	p.AwaitRequests("evalsha", 1)
	p.Promote()
	c.ExpectReplies(Integer(1), OK, Queued, "*1\r\n"+Integer(2), Integer(3))
	ExpectError(t, big.Receive(), "may have been applied")
}

func TestEachRequestWaitsForAPrimaryOnlyItsOwnTimeout(t *testing.T) {
	t.Parallel()
	p := StartPair(t, OwnStore, WithLoops(1), WithTimeout(time.Second))
	p.Relays[0].Down()
	c := p.Dial()
	c.Send("INCR", "k")
	first := make(chan string)
	go func() {
		reply, _ := c.TryReceive()
		first <- reply.String()
	}()
	// Others keep joining the queue, so some are young when the first gives up.
	later, sent := p.Dial(), 0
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
	p.Promote()
	applied := 0
	for range sent {
		if reply := later.Receive(); reply.Err() == nil {
			applied++
		} else {
			ExpectError(t, reply, "was not applied")
		}
	}
	if got := later.Do("GET", "k").String(); applied == 0 || got != strconv.Itoa(applied) {
		t.Errorf("%d of %d writes were acknowledged, and the counter is %s", applied, sent, got)
	}
}

func TestAPrimaryThatHasBecomeAReplicaIsNotUsed(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind)
		p.Primary.Expect(OK, "REPLICAOF", "127.0.0.1", strconv.Itoa(testkit.FreePort(t)))
		c := p.Dial()
		c.Send("INCR", "k")
		testkit.Eventually(t, "it has been turned down", func() bool { return p.Stats().Shards[0].LinkErrors > 1 })
		p.Promote()
		c.ExpectReplies(Integer(1))
	})
}

func TestWaitersAndSubscribersFollowTheNextPrimary(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind)
		popper, mover, reader, subscriber, c := p.Dial(), p.Dial(), p.Dial(), p.Dial(), p.Dial()
		popper.Send("BLPOP", "q", "0")
		mover.Send("BLMOVE", "from", "to", "LEFT", "LEFT", "0")
		reader.Send("XREAD", "BLOCK", "0", "STREAMS", "s", "$")
		subscriber.Do("SUBSCRIBE", "news")
		subscriber.Do("PSUBSCRIBE", "+*")
		testkit.Eventually(t, "all three wait", func() bool {
			return InfoField(p.Primary, "stats", "tracking_total_keys") == "3" && p.Stats().Shards[0].Waiting == 0
		})
		p.Relays[0].Down()
		p.Promote()

		oldHost, oldPort, _ := net.SplitHostPort(p.Relays[0].Addr)
		newHost, newPort, _ := net.SplitHostPort(p.Relays[1].Addr)
		subscriber.ExpectReplies(Array("pmessage", "+*", "+switch-master", "s0 "+oldHost+" "+oldPort+" "+newHost+" "+newPort))
		c.Do("RPUSH", "q", "x")
		popper.ExpectReplies(Array("q", "x"))
		c.Do("RPUSH", "from", "y")
		mover.ExpectReplies(Bulk("y"))
		c.Do("XADD", "s", "1-1", "f", "v")
		if got := reader.Receive(); len(got.Elements) != 1 {
			t.Errorf("XREAD gave %q", got.Raw)
		}
		testkit.Eventually(t, "the proxy has subscribed", func() bool { return p.Replica.Do("PUBLISH", "news", "again").Int > 0 })
		subscriber.ExpectReplies(Array("message", "news", "again"))
		popper.Expect("*-1\r\n", "BLPOP", "q", "0.01")
	})
}

func withWriteAck(prefixes ...string) Option {
	return WithConfig(func(p *conf.Pool) { p.WriteAck = conf.WriteAck{Mode: conf.AckReplica, Prefixes: prefixes} })
}

func TestAConfirmedWriteIsOnTheReplica(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind, withWriteAck())
		c := p.Dial()
		for round := range 50 {
			value := strconv.Itoa(round)
			c.SendRaw("GET k\r\nSET k " + value + "\r\nGET k\r\nMULTI\r\nSET tx " + value + "\r\nEXEC\r\n")
			c.Receive()
			c.ExpectReplies(OK, Bulk(value), OK, Queued, "*1\r\n"+OK)
			p.Replica.Expect(Array(value, value), "MGET", "k", "tx")
		}
	})
}

func TestWithoutAReplicaOnlyCoveredWritesAreInDoubt(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind, withWriteAck("lock:"), WithTimeout(ModestTimeout))
		p.Primary.Do("RPUSH", "lock:queue", "x")
		p.Replica.Expect(OK, "REPLICAOF", "NO", "ONE")
		writes := [][]string{
			{"SET lock:a 1"}, {"MSET plain 1 lock:b 1"}, {"EVAL \"return redis.call('INCR',KEYS[1])\" 1 lock:c"}, {"BLPOP lock:queue 0"},
			{"MULTI", "SET lock:d 1", "EXEC"}, {"WATCH lock:e", "MULTI", "SET lock:e 1", "EXEC"}, {"HELLO 3", "CLIENT TRACKING ON", "SET lock:f 1"},
		}
		var clients []*testkit.Conn
		for _, lines := range writes {
			c := p.Dial()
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
			ExpectError(t, c.Receive(), "no replica has confirmed", "may have been applied")
			c.ExpectReplies(OK, Bulk("1"))
		}
		p.Attach()
		clients[0].Expect(OK, "SET", "lock:a", "2")
	})
}

func withReadsFrom(policy conf.ReadPolicy, lag time.Duration) Option {
	return WithConfig(func(p *conf.Pool) { p.ReadFrom, p.MaxReplicaLag = policy, lag })
}

func TestAConnectionReadsItsOwnWritesBesideALaggingReplica(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind, withReadsFrom(conf.ReadPreferReplica, time.Minute))
		markReplica(p)
		writer, other := p.Dial(), p.Dial()
		awaitReadsFrom(p, writer, "replica")
		p.Replica.Expect(OK, "CLIENT", "PAUSE", "60000", "WRITE") // It stops applying its primary's stream.
		writer.SendRaw("GET k\r\nSET k new\r\nGET k\r\n")
		writer.ExpectReplies("$-1\r\n", OK, Bulk("new"))
		for polls := p.Relays[1].Received(); p.Relays[1].Received() < polls+100; {
			writer.Expect(Array("new", "primary"), "MGET", "k", "where")
		}
		awaitReadsFrom(p, other, "replica")
		p.Replica.Expect(OK, "CLIENT", "UNPAUSE")
		awaitReadsFrom(p, writer, "replica")
		writer.Expect(Bulk("new"), "GET", "k")
	})
}

func TestAReplicaThatLagsOrFailsIsPassedOver(t *testing.T) {
	t.Parallel()
	p := StartPair(t, StockRedis, withReadsFrom(conf.ReadPreferReplica, 500*time.Millisecond))
	markReplica(p)
	c := p.Dial()
	awaitReadsFrom(p, c, "replica")
	p.Replica.Expect(OK, "CLIENT", "PAUSE", "60000", "WRITE")
	p.Primary.Expect(OK, "SET", "k", "v")
	awaitReadsFrom(p, c, "primary")
	p.Replica.Expect(OK, "CLIENT", "UNPAUSE")

	testkit.Eventually(t, "a read has been under way to a replica that failed", func() bool {
		awaitReadsFrom(p, c, "replica")
		gets := p.Stats().Commands["get"].Requests
		p.Relays[1].Stall()
		c.Send("GET", "where")
		p.AwaitRequests("get", gets+1)
		p.Relays[1].Reset()
		p.Relays[1].Resume()
		c.ExpectReplies(Bulk("primary"))
		return p.Stats().Shards[0].Resumed > 0
	})
}

func TestReadsFromAnyServerAreSpread(t *testing.T) {
	t.Parallel()
	p := StartPair(t, OwnStore, withReadsFrom(conf.ReadAny, time.Minute), WithLoops(1))
	markReplica(p)
	clients := []*testkit.Conn{p.Dial(), p.Dial()}
	testkit.Eventually(t, "each server has one client", func() bool {
		answers := []string{clients[0].Do("GET", "where").String(), clients[1].Do("GET", "where").String()}
		return slices.Contains(answers, "primary") && slices.Contains(answers, "replica")
	})
	for _, c := range clients {
		c.Expect(OK, "WATCH", "where")
		c.Expect(Bulk("primary"), "GET", "where")
	}
}

func TestWithoutFailoverReadsOutlastThePrimary(t *testing.T) {
	t.Parallel()
	const lag = 200 * time.Millisecond
	for _, policy := range []conf.ReadPolicy{conf.ReadPreferReplica, conf.ReadAny} {
		off := WithConfig(func(p *conf.Pool) { p.Failover.Off = true })
		p := StartPair(t, StockRedis, withReadsFrom(policy, lag), off, WithLoops(1), WithTimeout(5*lag))
		markReplica(p)
		clients := []*testkit.Conn{p.Dial(), p.Dial()}
		testkit.Eventually(t, "the replica answers reads", func() bool {
			return clients[0].Do("GET", "where").String() == "replica" || clients[1].Do("GET", "where").String() == "replica"
		})
		p.Relays[0].Down()
		for _, c := range clients {
			c.ExpectError(Words("SET k v"), "unavailable") // This takes longer than the lag that is allowed.
			c.Expect(Bulk("replica"), "GET", "where")
		}

		p.Replica.Expect(OK, "CLIENT", "PAUSE", "60000", "WRITE")
		p.Relays[0].Up()
		for _, c := range clients {
			c.Expect(OK, "SET", "k", "new")
			c.Expect(Bulk("new"), "GET", "k")
		}
	}
}
