package proxy_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"keyway/internal/testkit"
	"keyway/proxy"
)

func TestABlockedReaderWakesAndNobodyElseWaits(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withLoops(1), withShards(1))
		a, b := f.dial(), f.dial()
		b.Do("XADD", "s", "1-0", "old", "v")
		a.SendRaw("XREAD BLOCK 0 STREAMS s $\r\nPING\r\n")
		f.awaitBlocked(0)
		b.Expect(bulk("2-0"), "XADD", "s", "2-0", "f", "v")
		a.ExpectReplies("*1\r\n*2\r\n"+bulk("s")+"*1\r\n*2\r\n"+bulk("2-0")+array("f", "v"), "+PONG\r\n")
	})
}

func TestBlockingOutlastsThePoolsTimeout(t *testing.T) {
	t.Parallel()
	c := start(t, ownStore, withTimeout(shortTimeout)).dial()
	c.Expect("*-1\r\n", "BLPOP", "queue", "0.8")
}

func TestBlockingCommandsAnswerAsRedisOnOneShardAndAcrossSeveral(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		sameAsRedis(t, kind, `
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

// awaitWaitingAcross waits until a command that spans shards has found nothing.
func (f *fixture) awaitWaitingAcross(count int) {
	c := f.dial()
	defer c.Close()
	testkit.Eventually(f.t, "the clients wait", func() bool { return infoField(c, "clients", "blocked_clients") == strconv.Itoa(count) })
	testkit.Eventually(f.t, "the shards are idle", func() bool {
		var waiting int64
		for _, shard := range f.stats().Shards {
			waiting += shard.Waiting
		}
		return waiting == 0
	})
}

func TestAWaiterThatHasGoneTakesNothing(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind)
		c, queue := f.dial(), f.keyOn(0, "q")
		for _, keys := range [][]string{{queue}, {f.keyOn(1, "other"), queue}} {
			waiter := f.dial()
			waiter.Send(append(append([]string{"BLPOP"}, keys...), "0")...)
			if len(keys) == 1 {
				f.awaitBlocked(0)
			} else {
				f.awaitWaitingAcross(1)
			}
			waiter.Close()
			testkit.Eventually(t, "the waiter is gone", func() bool { return f.stats().Clients == 1 })
			c.SendRaw(array("RPUSH", queue, "x") + array("LLEN", queue) + array("DEL", queue))
			c.ExpectReplies(integer(1), integer(1), integer(1))
		}
	})
}

func TestWhatWasPoppedForAClientThatHungUpIsPutBack(t *testing.T) {
	t.Parallel()
	for _, pop := range []struct{ wait, push, read, want string }{
		{"BLPOP k 0", "RPUSH k a b c", "LRANGE k 0 -1", array("a", "b", "c")},
		{"BRPOP k 0", "RPUSH k a b c", "LRANGE k 0 -1", array("a", "b", "c")},
		{"BLMPOP 0 1 k LEFT COUNT 2", "RPUSH k a b c", "LRANGE k 0 -1", array("a", "b", "c")},
		{"BLMPOP 0 1 k RIGHT COUNT 2", "RPUSH k a b c", "LRANGE k 0 -1", array("a", "b", "c")},
		{"BZPOPMIN k 0", "ZADD k 1.5 a 2 b", "ZRANGE k 0 -1 WITHSCORES", array("a", "1.5", "b", "2")},
		{"BZMPOP 0 1 k MAX COUNT 2", "ZADD k 1.5 a 2 b", "ZRANGE k 0 -1 WITHSCORES", array("a", "1.5", "b", "2")},
	} {
		f := start(t, ownStore, withRelays, withShards(1))
		waiter, direct := f.dial(), f.dialShard(0)
		waiter.Send(words(pop.wait)...)
		f.awaitBlocked(0)
		f.relays[0].DelayReplies()
		direct.Do(words(pop.push)...)
		waiter.Close()
		testkit.Eventually(t, "the hang-up is seen", func() bool { return f.stats().ClientEOFs == 1 })
		f.relays[0].Resume()
		testkit.Eventually(t, pop.wait+" is undone", func() bool { return string(direct.Do(words(pop.read)...).Raw) == pop.want })
	}
}

// Redis drops the reply to a connection that ends in the same turn of its loop.
// Freezing it brings the push and the end of the wait into one turn.
func TestAnElementPushedAsAWaitEndsIsNotLost(t *testing.T) {
	t.Parallel()
	const settle = 50 * time.Millisecond // Too short a time could only hide a loss.
	pushAs := func(t *testing.T, end func(*fixture, *testkit.Conn)) (f *fixture, waiter *testkit.Conn) {
		f = start(t, stockRedis, withShards(1))
		waiter, direct := f.dial(), f.dialShard(0)
		pid, err := strconv.Atoi(infoField(direct, "server", "process_id"))
		if err != nil {
			t.Fatal(err)
		}
		waiter.Send("BLPOP", "k", "0")
		f.awaitBlocked(0)
		signal := func(signal syscall.Signal) {
			if err := syscall.Kill(pid, signal); err != nil {
				t.Fatal(err)
			}
		}
		signal(syscall.SIGSTOP)
		time.Sleep(settle)
		direct.Send("RPUSH", "k", "job")
		end(f, waiter)
		time.Sleep(settle)
		signal(syscall.SIGCONT)
		direct.ExpectReplies(integer(1))
		return f, waiter
	}

	t.Run("by a hold", func(t *testing.T) {
		var hold *proxy.Hold
		f, waiter := pushAs(t, func(f *fixture, _ *testkit.Conn) { hold, _ = f.move("k", "s0") })
		f.finishMove(hold, f.pool().Placement)
		waiter.ExpectReplies(array("k", "job"))
	})
	t.Run("by a hang-up", func(t *testing.T) {
		f, _ := pushAs(t, func(f *fixture, waiter *testkit.Conn) {
			waiter.Close()
			testkit.Eventually(t, "the hang-up is seen", func() bool { return f.stats().ClientEOFs == 1 })
		})
		testkit.Eventually(t, "the waiter is gone", func() bool { return f.stats().Clients == 0 })
		direct := f.dialShard(0)
		testkit.Eventually(t, "the element is back", func() bool { return direct.Do("LINDEX", "k", "0").String() == "job" })
	})
}

func TestAWaitEndsOnAShardThatDeniesUnblocking(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"-client|id", "-client|unblock"} {
		f := start(t, stockRedis, withShards(2))
		waiter, key := f.dial(), f.keyOn(0, "k")
		f.dialShard(0).Expect(ok, "ACL", "SETUSER", "default", denied)
		waiter.Send("BLPOP", key, "0")
		f.awaitBlocked(0)
		f.finishMove(f.move(key, "s1"))
		f.dial().Expect(integer(1), "RPUSH", key, "job")
		waiter.ExpectReplies(array(key, "job"))
	}
}

func TestWaitersAcrossShardsWakeInTurnAndTakeOneElementEach(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withLoops(1))
		c, a, b := f.dial(), f.keyOn(0, "a"), f.keyOn(1, "b")
		var waiters []*testkit.Conn
		for i := range 3 {
			waiters = append(waiters, f.dial())
			waiters[i].Send("BLPOP", a, b, "0")
			f.awaitWaitingAcross(i + 1)
		}
		for i, waiter := range waiters {
			c.Do("RPUSH", b, strconv.Itoa(i))
			waiter.ExpectReplies(array(b, strconv.Itoa(i)))
			f.awaitWaitingAcross(len(waiters) - i - 1)
		}

		waiters[0].Send("XREAD", "BLOCK", "0", "STREAMS", a, b, "$", "$")
		f.awaitWaitingAcross(1)
		c.Do("XADD", b, "1-0", "f", "v")
		waiters[0].ExpectReplies("*1\r\n*2\r\n" + bulk(b) + "*1\r\n*2\r\n" + bulk("1-0") + array("f", "v"))
	})
}

func TestEveryElementIsDeliveredExactlyOnceAcrossShards(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		const consumers, elements = 6, 1500
		f := start(t, kind)
		queues := []string{f.keyOn(0, "q"), f.keyOn(1, "q"), f.keyOn(2, "q")}
		delivered := make(chan string, 2*elements)
		var running sync.WaitGroup
		var clients []*testkit.Conn
		for i := range consumers {
			c := f.dial()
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
		producer := f.dial()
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
	f := start(t, stockRedis, withRelays)
	c, a, b := f.dial(), f.keyOn(0, "a"), f.keyOn(1, "b")
	host, port, _ := strings.Cut(stockRedis(t), ":")
	c.Send("BLPOP", a, "0")
	f.awaitBlocked(0)
	f.dialShard(0).Expect(ok, "REPLICAOF", host, port)
	expectError(t, c.Receive(), "UNBLOCKED")

	c.Send("BLPOP", b, f.keyOn(2, "c"), "0")
	f.awaitWaitingAcross(1)
	f.relays[1].Down()
	expectError(t, c.Receive(), "shard s1")
}

func TestAFullShardCanStillBeReadAndEmptied(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withShards(2))
		c, queue, empty := f.dial(), f.keyOn(0, "queue"), f.keyOn(1, "empty")
		c.Do("RPUSH", queue, "a", "b")
		for shard := range f.shards {
			f.dialShard(shard).Expect(ok, "CONFIG", "SET", "maxmemory", "1")
		}
		c.Expect(array(queue, "a"), "BLPOP", queue, "0")
		c.Expect(array(queue, "b"), "BLPOP", empty, queue, "0")
		c.Expect("*-1\r\n", "XREAD", "BLOCK", "1", "STREAMS", queue, empty, "$", "$")
		c.Expect("*0\r\n", "SINTER", queue, empty)
	})
}

func TestOnePushDoesNotWakeEveryWaiterAcrossShards(t *testing.T) {
	t.Parallel()
	const waiters = 100
	f := start(t, ownStore, withLoops(1))
	a, b := f.keyOn(0, "a"), f.keyOn(1, "b")
	for range waiters {
		f.dial().Send("BLPOP", a, b, "0")
	}
	f.awaitWaitingAcross(waiters)
	before := f.stats().Shards[0].Requests
	f.dial().Do("RPUSH", b, "job")
	f.awaitWaitingAcross(waiters - 1)
	if cost := f.stats().Shards[0].Requests - before; cost >= waiters {
		t.Errorf("one push cost %d requests to the other shard", cost)
	}
}
