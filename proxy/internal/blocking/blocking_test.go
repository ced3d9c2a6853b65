package blocking_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

func TestMain(m *testing.M) { Main(m) }

func TestAPopThatCannotWaitForItsKeysSaysThatItTookNothing(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2), WithRelays, WithTimeout(ModestTimeout))
	f.Relays[1].Shun("TRACKING")
	f.Dial().ExpectError([]string{"BLPOP", f.KeyOn(0, "one"), f.KeyOn(1, "other"), "0"}, "is unavailable", "the command was not applied")
}

// A null would pass for a timeout, and hide that an element may be gone.
func TestAWaitWhoseLinkBreaksSaysThatItMayHaveTakenSomething(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1), WithRelays)
	c := f.Dial()
	c.Send("BLPOP", "queue", "0")
	f.AwaitBlocked(0)
	f.Relays[0].Down()
	ExpectError(t, c.Receive(), "shard s0", "may have been applied")
}

func TestABlockedReaderWakesAndNobodyElseWaits(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithLoops(1), WithShards(1))
		a, b := f.Dial(), f.Dial()
		b.Do("XADD", "s", "1-0", "old", "v")
		a.SendRaw("XREAD BLOCK 0 STREAMS s $\r\nPING\r\n")
		f.AwaitBlocked(0)
		b.Expect(Bulk("2-0"), "XADD", "s", "2-0", "f", "v")
		a.ExpectReplies("*1\r\n*2\r\n"+Bulk("s")+"*1\r\n*2\r\n"+Bulk("2-0")+Array("f", "v"), "+PONG\r\n")
	})
}

func TestBlockingOutlastsThePoolsTimeout(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore, WithTimeout(ShortTimeout)).Dial()
	// On a busy machine the shard's first answers may really take longer than the timeout. A wait that it cuts short never passes.
	testkit.Eventually(t, "a wait runs to its end", func() bool { return string(c.Do("BLPOP", "queue", "0.8").Raw) == "*-1\r\n" })
}

func TestBlockingCommandsAnswerAsRedisOnOneShardAndAcrossSeveral(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			BLPOP a 0.01
			BLPOP a b c 0.01
			BRPOPLPUSH {a}1 {a}2 0.01
			BZMPOP 0.01 2 a b MIN
			XREAD BLOCK 10 STREAMS a b $ 0
			RPUSH b 1 2 3 4 5 6
			RPUSH c 7
			BLPOP a b c 0
			BRPOP a c b 0
			BLMPOP 0 3 a c b RIGHT COUNT 2
			LMPOP 2 a b LEFT COUNT 2
			LMPOP 2 a c LEFT
			LMPOP 2 a c SIDEWAYS
			BLMOVE b {b}2 LEFT RIGHT 0
			ZADD z 1 one 2 two 3 three 4 four
			BLPOP a z 0
			BZPOPMIN a z 0
			BZPOPMAX a z 0
			BZMPOP 0 2 a z MAX COUNT 1
			ZMPOP 2 a z MIN COUNT 5
			XADD s1 1-1 f v
			XADD s2 2-2 g w
			XADD s2 3-3 h x
			XREAD STREAMS s2 none s1 0 0 0
			XREAD COUNT 1 BLOCK 0 STREAMS s1 s2 $ 0
			XREAD STREAMS s1 s2 9 9
			XREAD STREAMS s1 s2 0 bad
			XREAD BLOCK -1 STREAMS s1 s2 0 0
			XGROUP CREATE s1 g 0
			XREADGROUP GROUP g c BLOCK 0 STREAMS s1 >
			XREADGROUP GROUP g c BLOCK 10 STREAMS s1 >`)
	})
}

func TestAWaiterThatHasGoneTakesNothing(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		c, queue := f.Dial(), f.KeyOn(0, "q")
		for _, keys := range [][]string{{queue}, {f.KeyOn(1, "other"), queue}} {
			waiter := f.Dial()
			waiter.Send(append(append([]string{"BLPOP"}, keys...), "0")...)
			f.AwaitWaiters(1)
			waiter.Close()
			testkit.Eventually(t, "the waiter is gone", func() bool { return f.Stats().Clients == 1 })
			c.SendRaw(Array("RPUSH", queue, "x") + Array("LLEN", queue) + Array("DEL", queue))
			c.ExpectReplies(Integer(1), Integer(1), Integer(1))
		}
	})
}

func TestWhatWasPoppedForAClientThatHungUpIsPutBack(t *testing.T) {
	t.Parallel()
	for _, pop := range []struct{ wait, push, read, want string }{
		{"BLPOP k 0", "RPUSH k a b c", "LRANGE k 0 -1", Array("a", "b", "c")},
		{"BRPOP k 0", "RPUSH k a b c", "LRANGE k 0 -1", Array("a", "b", "c")},
		{"BLMPOP 0 1 k LEFT COUNT 2", "RPUSH k a b c", "LRANGE k 0 -1", Array("a", "b", "c")},
		{"BLMPOP 0 1 k RIGHT COUNT 2", "RPUSH k a b c", "LRANGE k 0 -1", Array("a", "b", "c")},
		{"BZPOPMIN k 0", "ZADD k 1.5 a 2 b", "ZRANGE k 0 -1 WITHSCORES", Array("a", "1.5", "b", "2")},
		{"BZMPOP 0 1 k MAX COUNT 2", "ZADD k 1.5 a 2 b", "ZRANGE k 0 -1 WITHSCORES", Array("a", "1.5", "b", "2")},
	} {
		f := Start(t, OwnStore, WithRelays, WithShards(1))
		waiter, direct := f.Dial(), f.DialShard(0)
		waiter.Send(Words(pop.wait)...)
		f.AwaitBlocked(0)
		f.Relays[0].DelayReplies()
		direct.Do(Words(pop.push)...)
		waiter.Close()
		testkit.Eventually(t, "the hang-up is seen", func() bool { return f.Stats().ClientEOFs == 1 })
		f.Relays[0].Resume()
		testkit.Eventually(t, pop.wait+" is undone", func() bool { return string(direct.Do(Words(pop.read)...).Raw) == pop.want })
	}
}

// Redis drops the reply to a connection that ends in the same turn of its loop.
// Freezing it brings the push and the end of the wait into one turn.
func TestAnElementPushedAsAWaitEndsIsNotLost(t *testing.T) {
	t.Parallel()
	const settle = 50 * time.Millisecond // Too short a time could only hide a loss.
	pushAs := func(t *testing.T, end func(*Fixture, *testkit.Conn)) (f *Fixture, waiter *testkit.Conn) {
		f = Start(t, StockRedis, WithShards(1))
		waiter, direct := f.Dial(), f.DialShard(0)
		pid, err := strconv.Atoi(InfoField(direct, "server", "process_id"))
		if err != nil {
			t.Fatal(err)
		}
		waiter.Send("BLPOP", "k", "0")
		f.AwaitBlocked(0)
		signal := func(signal syscall.Signal) {
			if err := syscall.Kill(pid, signal); err != nil {
				t.Fatal(err)
			}
		}
		signal(syscall.SIGSTOP)
		testkit.AwaitStopped(pid)
		time.Sleep(settle)
		direct.Send("RPUSH", "k", "job")
		end(f, waiter)
		time.Sleep(settle)
		signal(syscall.SIGCONT)
		direct.ExpectReplies(Integer(1))
		return f, waiter
	}

	t.Run("by a hold", func(t *testing.T) {
		var hold *proxy.Hold
		f, waiter := pushAs(t, func(f *Fixture, _ *testkit.Conn) { hold, _ = f.Move("k", "s0") })
		f.FinishMove(hold, f.Pool().Placement)
		waiter.ExpectReplies(Array("k", "job"))
	})
	t.Run("by a hang-up", func(t *testing.T) {
		f, _ := pushAs(t, func(f *Fixture, waiter *testkit.Conn) {
			waiter.Close()
			testkit.Eventually(t, "the hang-up is seen", func() bool { return f.Stats().ClientEOFs == 1 })
		})
		testkit.Eventually(t, "the waiter is gone", func() bool { return f.Stats().Clients == 0 })
		direct := f.DialShard(0)
		testkit.Eventually(t, "the element is back", func() bool { return direct.Do("LINDEX", "k", "0").String() == "job" })
	})
}

func TestAWaitEndsOnAShardThatDeniesUnblocking(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"-client|id", "-client|unblock"} {
		f := Start(t, StockRedis, WithShards(2))
		waiter, key := f.Dial(), f.KeyOn(0, "k")
		f.DialShard(0).Expect(OK, "ACL", "SETUSER", "default", "-client|tracking", denied)
		waiter.Send("BLPOP", key, "0")
		f.AwaitBlocked(0)
		f.FinishMove(f.Move(key, "s1"))
		f.Dial().Expect(Integer(1), "RPUSH", key, "job")
		waiter.ExpectReplies(Array(key, "job"))
	}
}

func TestWaitersAcrossShardsWakeInTurnAndTakeOneElementEach(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithLoops(1))
		c, a, b := f.Dial(), f.KeyOn(0, "a"), f.KeyOn(1, "b")
		var waiters []*testkit.Conn
		for i := range 3 {
			waiters = append(waiters, f.Dial())
			waiters[i].Send("BLPOP", a, b, "0")
			f.AwaitWaiters(i + 1)
		}
		for i, waiter := range waiters {
			c.Do("RPUSH", b, strconv.Itoa(i))
			waiter.ExpectReplies(Array(b, strconv.Itoa(i)))
			f.AwaitWaiters(len(waiters) - i - 1)
		}

		waiters[0].Send("XREAD", "BLOCK", "0", "STREAMS", a, b, "$", "$")
		f.AwaitWaiters(1)
		c.Do("XADD", b, "1-0", "f", "v")
		waiters[0].ExpectReplies("*1\r\n*2\r\n" + Bulk(b) + "*1\r\n*2\r\n" + Bulk("1-0") + Array("f", "v"))
	})
}

func TestEveryElementIsDeliveredExactlyOnceAcrossShards(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		const consumers, elements = 6, 1500
		f := Start(t, kind)
		queues := []string{f.KeyOn(0, "q"), f.KeyOn(1, "q"), f.KeyOn(2, "q")}
		delivered := make(chan string, 2*elements)
		var running sync.WaitGroup
		var clients []*testkit.Conn
		for i := range consumers {
			c := f.Dial()
			clients = append(clients, c)
			timeout := []string{"0", "0.002"}[i%2]
			running.Go(func() {
				for {
					reply, err := c.TryDo("BLPOP", queues[i%3], queues[(i+1)%3], queues[(i+2)%3], timeout)
					if err != nil {
						return
					}
					if !reply.Null {
						delivered <- reply.Elements[1].String()
					}
				}
			})
		}
		producer := f.Dial()
		for i := range elements {
			producer.Do("RPUSH", queues[i*i%3+i%2], fmt.Sprint(i))
		}
		for count := 100; count <= elements; count += 100 {
			testkit.Eventually(t, fmt.Sprint(count, " are delivered"), func() bool { return len(delivered) >= count })
		}
		for _, c := range clients {
			c.Close()
		}
		running.Wait()
		seen := map[string]bool{}
		for len(delivered) > 0 {
			if element := <-delivered; seen[element] {
				t.Errorf("%s was delivered twice", element)
			} else {
				seen[element] = true
			}
		}
	})
}

func TestAWaiterIsToldWhenItsShardGoesOrStopsBeingAPrimary(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1))
	c := f.Dial()
	host, port, _ := strings.Cut(StockRedis(t), ":")
	c.Send("BLPOP", "a", "0")
	f.AwaitBlocked(0)
	f.DialShard(0).Expect(OK, "REPLICAOF", host, port)
	ExpectError(t, c.Receive(), "UNBLOCKED")

	f = Start(t, StockRedis, WithShards(2), WithRelays)
	waiters := lineUp(f, 3, "BLPOP", f.KeyOn(0, "a"), f.KeyOn(1, "b"), "0")
	f.Relays[1].Down()
	for _, waiter := range waiters {
		ExpectError(t, waiter.Receive(), "shard s1", "was not applied")
	}
}

func TestAFullShardCanStillBeReadAndEmptied(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(2))
		c, queue, empty := f.Dial(), f.KeyOn(0, "queue"), f.KeyOn(1, "empty")
		c.Do("RPUSH", queue, "a", "b")
		for shard := range f.Shards {
			f.DialShard(shard).Expect(OK, "CONFIG", "SET", "maxmemory", "1")
		}
		c.Expect(Array(queue, "a"), "BLPOP", queue, "0")
		c.Expect(Array(queue, "b"), "BLPOP", empty, queue, "0")
		c.Expect("*-1\r\n", "XREAD", "BLOCK", "1", "STREAMS", queue, empty, "$", "$")
		c.Expect("*0\r\n", "SINTER", queue, empty)
	})
}

func TestOnePushDoesNotWakeEveryWaiterAcrossShards(t *testing.T) {
	t.Parallel()
	const waiters = 100
	f := Start(t, OwnStore, WithLoops(1))
	a, b := f.KeyOn(0, "a"), f.KeyOn(1, "b")
	for range waiters {
		f.Dial().Send("BLPOP", a, b, "0")
	}
	f.AwaitWaiters(waiters)
	before := f.Stats().Shards[0].Requests
	f.Dial().Do("RPUSH", b, "job")
	f.AwaitWaiters(waiters - 1)
	if cost := f.Stats().Shards[0].Requests - before; cost >= waiters {
		t.Errorf("one push cost %d requests to the other shard", cost)
	}
}

func TestWaitCountsReplicasThatHaveTheClientsWrites(t *testing.T) {
	t.Parallel()
	primary := testkit.StartRedis(t, "--repl-diskless-sync-delay", "0")
	feed := testkit.NewRelay(t, primary.Addr)
	host, port, _ := strings.Cut(feed.Addr, ":")
	testkit.StartRedis(t, "--replicaof", host, port)
	c := Start(t, func(testing.TB) string { return primary.Addr }, WithShards(1)).Dial()
	c.Expect(OK, "SET", "k", "1")
	c.Expect(Integer(1), "WAIT", "1", "0")
	feed.Stall()
	c.Expect(OK, "SET", "k", "2")
	c.Expect(Integer(0), "WAIT", "1", "50")
}
