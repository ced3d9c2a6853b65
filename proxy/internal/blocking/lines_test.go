package blocking_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// lineUp blocks so many clients, one after another.
func lineUp(f *Fixture, count int, command ...string) (waiters []*testkit.Conn) {
	for i := range count {
		waiters = append(waiters, f.Dial())
		waiters[i].Send(command...)
		f.AwaitWaiters(i + 1)
	}
	return waiters
}

// callsOn counts the commands that a server has run, but for INFO.
func callsOn(server *testkit.Conn) (total int) {
	for name, counts := range resp.InfoFields(server.Do("INFO", "commandstats").String()) {
		if name != "cmdstat_info" && name != "cmdstat_replconf" {
			var calls int
			_, _ = fmt.Sscanf(counts, "calls=%d", &calls) // The callers check that something was counted.
			total += calls
		}
	}
	return total
}

func TestAWriteCostsTheShardTheSameHoweverManyWait(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind)
		c, blocked := p.Dial(), 0
		c.Expect(OK, "XGROUP", "CREATE", "s", "g", "$", "MKSTREAM")
		for _, load := range []struct {
			waiters, served int
			wait, write     string
		}{
			{2000, 1, "XREADGROUP GROUP g consumer# COUNT 1 BLOCK 0 STREAMS s >", "XADD s * f v"},
			{100, 3, "BLPOP l 0", "RPUSH l a b c"},
			{100, 1, "BZPOPMIN z 0", "ZADD z 1 a"},
			{100, 0, "XREAD BLOCK 0 STREAMS future 9-#", "XADD future 1-1 f v"},
		} {
			for i := range load.waiters {
				p.Dial().Send(Words(strings.ReplaceAll(load.wait, "#", strconv.Itoa(i)))...)
			}
			blocked += load.waiters
			p.AwaitWaiters(blocked)
			before := callsOn(p.Primary)
			c.Do(Words(load.write)...)
			blocked -= load.served
			p.AwaitWaiters(blocked)
			cost := callsOn(p.Primary) - before
			if t.Logf("%s costs %d commands", load.write, cost); cost == 0 || cost > 15+5*load.served {
				t.Errorf("%s cost %d commands with %d waiters", load.write, cost, load.waiters)
			}
		}
		if consumers := c.Do("XINFO", "CONSUMERS", "s", "g").Elements; len(consumers) != 2000 {
			t.Errorf("the group knows %d consumers", len(consumers))
		}
	})
}

func TestWaitersOfAllLoopsAreServedInTheOrderOfTheirArrival(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(2), WithLoops(3))
		c := f.Dial()
		c.Expect(OK, "XGROUP", "CREATE", "s", "g", "$", "MKSTREAM")
		for wait, write := range map[string]string{
			"BLPOP l 0":             "RPUSH l item#",
			"BZPOPMIN z 0":          "ZADD z # item#",
			"BRPOPLPUSH {m} {m}2 0": "LPUSH {m} item#",
			"XREADGROUP GROUP g c COUNT 1 BLOCK 0 STREAMS s >": "XADD s * f item#",
		} {
			waiters := lineUp(f, 7, Words(wait)...)
			// The writer's own wait comes last, although it follows the writes at once.
			var pipeline string
			for i := range len(waiters) + 1 {
				pipeline += strings.ReplaceAll(write, "#", strconv.Itoa(i)) + "\r\n"
			}
			c.SendRaw(pipeline + wait + "\r\n")
			for range len(waiters) + 1 {
				c.Receive()
			}
			for i, waiter := range append(waiters, c) {
				if got := waiter.Receive().Raw; !strings.Contains(string(got), fmt.Sprint("item", i)) {
					t.Errorf("%s: waiter %d got %q", wait, i, got)
				}
			}
		}
	})
}

func TestAReaderThatShowsAsBlockedMissesNoEntry(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(2), WithRelays)
		reader, c, key := f.Dial(), f.Dial(), f.KeyOn(0, "s")
		f.Relays[0].Stall()
		reader.Send("XREAD", "BLOCK", "0", "STREAMS", key, "$")
		f.AwaitRequests("xread", 1)
		if list := c.Do("CLIENT", "LIST").String(); strings.Contains(list, "flags=b") {
			t.Errorf("it shows as blocked before it knows what $ is:\n%s", list)
		}
		f.Relays[0].Resume()
		f.AwaitWaiters(1)
		c.Do("XADD", key, "1-0", "f", "v")
		reader.ExpectReplies("*1\r\n*2\r\n" + Bulk(key) + "*1\r\n*2\r\n" + Bulk("1-0") + Array("f", "v"))
	})
}

func TestAStreamsIDEndsAtANUL(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		c := f.Dial()
		c.Expect(OK, Words("XGROUP CREATE s g $ MKSTREAM")...)
		readers := []*testkit.Conn{f.Dial(), f.Dial()}
		readers[0].Send(Words("XREAD BLOCK 0 STREAMS s $\x00")...)
		readers[1].Send(Words("XREADGROUP GROUP g c BLOCK 0 STREAMS s >\x00")...)
		f.AwaitWaiters(2)
		c.Do("XADD", "s", "1-0", "f", "v")
		for _, reader := range readers {
			reader.ExpectReplies("*1\r\n*2\r\n" + Bulk("s") + "*1\r\n*2\r\n" + Bulk("1-0") + Array("f", "v"))
		}
	})
}

// Each scene runs on Redis and on a pool. A line that starts with "wait" has a new client block;
// after any other, the same clients must have the same replies.
func TestWhateverEndsAWaitOnRedisEndsItHere(t *testing.T) {
	t.Parallel()
	const group = "XGROUP CREATE {k} g $ MKSTREAM; wait XREADGROUP GROUP g a BLOCK 0 STREAMS {k} >; wait XREADGROUP GROUP g b BLOCK 0 STREAMS {k} >;"
	const pops = "wait BLPOP {k} 0; wait BZPOPMAX {k} 0; wait XREAD BLOCK 0 STREAMS {k} $; wait BLMPOP 0 1 {k} RIGHT COUNT 2;"
	scenes := []string{
		group + "DEL {k}",
		group + "SET {k} string",
		group + "RENAME {k} {k}2",
		group + "MOVE {k} 1",
		group + "PEXPIRE {k} 1; expire",
		group + "FLUSHDB",
		group + "FLUSHALL",
		group + "SWAPDB 0 1",
		group + "XGROUP DESTROY {k} g",
		group + "MULTI; XGROUP DESTROY {k} g; EXEC",
		group + "EVAL \"return redis.call('XGROUP','DESTROY',KEYS[1],'g')\" 1 {k}",
		group + "XGROUP CREATE {k} other $; XGROUP DESTROY {k} other; XGROUP DELCONSUMER {k} g a; XADD {k} 1 f v; XADD {k} 2 f v",
		// Between a SETID that sets the group back and the next XADD, an audit could serve the reader sooner than Redis does.
		group + "XGROUP SETID {k} g 5; XADD {k} 1 f v; MULTI; XGROUP SETID {k} g 0; XADD {k} 2 f v; EXEC",
		group + "MULTI; DEL {k}; XGROUP CREATE {k} g $ MKSTREAM; EXEC; XADD {k} 1 f v",
		group + "XGROUP CREATE {k}2 g $ MKSTREAM; XADD {k}2 1 f v; RENAME {k}2 {k}",
		group + "XREADGROUP GROUP g c BLOCK 0 STREAMS {k} 0; XREADGROUP GROUP g c BLOCK x STREAMS {k} >; XREADGROUP GROUP g c BLOCK 1 STREAMS {k} >",
		pops + "SET {k} string; BLPOP {k} 0; DEL {k}; FLUSHALL; RPUSH {k} a b c; ZADD {k} 1.5 a; XADD {k} 1 f v",
		pops + "RPUSH {k}2 a b; RENAME {k}2 {k}; ZADD {k}2 1 a; COPY {k}2 {k}",
		pops + "SELECT 1; RPUSH {k} a; MOVE {k} 0; ZADD {k} 1 a; SWAPDB 0 1; XADD {k} 1 f v; COPY {k} {k} DB 0",
		pops + "RPUSH {k}2 b a; SORT {k}2 ALPHA STORE {k}; ZADD {k}3 1 a; ZUNIONSTORE {k} 1 {k}3",
		pops + `RESTORE {k} 0 "\x01\x01\x01a\x09\x00\x00\x00\x00\x00\x00\x00\x00\x00"; RPUSH {k} b`,
		pops + "MULTI; RPUSH {k} a; DEL {k}; EXEC; EVAL \"return redis.call('RPUSH',KEYS[1],'b','c')\" 1 {k}",
		pops + "BLPOP {k} -1; BLPOP {k} x; BLMPOP 0 1 {k} UP; BLMPOP 0 1 {k} LEFT COUNT 0; BLMOVE {k} {k}2 UP LEFT 0; BLPOP {k} 0.001",
		"wait BLMOVE {k} {k}2 LEFT LEFT 0; wait BLPOP {k} 0; SET {k}2 string; RPUSH {k} a",
		"wait BLMOVE {k} {k}2 LEFT LEFT 0; wait BLPOP {k}2 0; RPUSH {k} a",
		"wait BLPOP {k} 0; wait BLPOP {k} {k}2 {k} 0; MULTI; RPUSH {k} a; RPUSH {k}2 b; EXEC",
		"wait BLPOP {k} {k}2 0; SET {k} string; RPUSH {k}2 a",
		"wait BLPOP a 0; RPUSH b x; BLPOP a b 0; wait BRPOP b a 0; RPUSH a 1 2",
		"wait XREAD BLOCK 0 STREAMS a b 5 0; wait XREAD BLOCK 0 STREAMS a 0; wait XREAD BLOCK 0 STREAMS a $; XADD a 5 f v; XADD a 5-1 f v",
	}
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		t.Parallel()
		f, redis := Start(t, kind, WithShards(2)), StockRedis(t)
		for i, scene := range scenes {
			playScene(t, f, redis, strconv.Itoa(2+i%2), scene)
		}
	})
}

func playScene(t *testing.T, f *Fixture, redis, protocol, scene string) {
	type pair struct {
		got, want *testkit.Conn
		id        string // on Redis
	}
	dial := func() pair {
		p := pair{got: f.Dial(), want: testkit.Dial(t, redis)}
		p.got.Do("HELLO", protocol)
		p.want.Do("HELLO", protocol)
		p.id = p.want.Do("CLIENT", "ID").String()
		return p
	}
	compare := func(p pair, after string) {
		if got, want := p.got.Receive().Raw, p.want.Receive().Raw; string(got) != string(want) {
			t.Errorf("%s\nafter %s:\n got %q\nwant %q", scene, after, got, want)
		}
	}
	actor, admin := dial(), testkit.Dial(t, redis)
	waits := func(p pair) bool { return strings.Contains(admin.Do("CLIENT", "LIST", "ID", p.id).String(), "flags=b") }
	var waiters []pair
	for step := range strings.SplitSeq("FLUSHALL;"+scene, ";") {
		line, blocks := strings.CutPrefix(strings.TrimSpace(step), "wait ")
		switch {
		case line == "expire":
			testkit.Eventually(t, "the key expires", func() bool { return admin.Do("DBSIZE").Int == 0 })
		case blocks:
			waiter := dial()
			waiter.got.SendRaw(line + "\r\n")
			waiter.want.SendRaw(line + "\r\n")
			testkit.Eventually(t, line+" blocks on Redis", func() bool { return waits(waiter) })
			waiters = append(waiters, waiter)
		default:
			actor.got.SendRaw(line + "\r\n")
			actor.want.SendRaw(line + "\r\n")
			compare(actor, line)
		}
		if strings.HasPrefix(line, "PEXPIRE") {
			continue
		}
		var remaining []pair
		for _, waiter := range waiters {
			if waits(waiter) {
				remaining = append(remaining, waiter)
			} else {
				compare(waiter, line)
			}
		}
		waiters = remaining
		f.AwaitWaiters(len(waiters))
	}
	for _, waiter := range waiters {
		waiter.got.Close()
		admin.Do("CLIENT", "UNBLOCK", waiter.id)
	}
	f.AwaitWaiters(0)
}

func TestAWaitOutlastsAScriptThatKeepsItsShardBusy(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(2), WithRelays)
	key, direct, killer := f.KeyOn(0, "k"), f.DialShard(0), f.DialShard(0)
	waiter := lineUp(f, 1, "BLPOP", key, "0")[0]
	direct.Expect(OK, "CONFIG", "SET", "busy-reply-threshold", "1")
	f.Relays[0].DelayReplies()
	direct.Expect(Integer(1), "RPUSH", key, "job")
	direct.Send("EVAL", "while true do end", "0")
	testkit.Eventually(t, "the shard is busy", func() bool { return killer.Do("PING").Err() != nil })
	f.Relays[0].Resume()
	testkit.Eventually(t, "the waiter is refused", func() bool { return f.Stats().Shards[0].Errors > 0 })
	killer.Expect(OK, "SCRIPT", "KILL")
	waiter.ExpectReplies(Array(key, "job"))
}

func TestACommandDoesNotOvertakeTheWaitersOfItsKey(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(2), WithLoops(2))
		c, other := f.Dial(), f.Dial()
		c.Expect(OK, "XGROUP", "CREATE", "s", "g", "$", "MKSTREAM")
		for _, scene := range []struct{ wait, write, next, want string }{
			{"BLPOP l 0", "RPUSH l item", "LLEN l", Integer(0)},
			{"BLPOP l 0", "RPUSH l item", "LPOP l", "$-1\r\n"},
			{"BLPOP none l 0", "RPUSH l item", "DEL none l", Integer(0)},
			{"BLPOP l 0", "RPUSH l item rest", "LPOP l", Bulk("rest")},
			{"BLPOP l 0", "RPUSH l item", "MULTI\r\nLPOP l\r\nEXEC", "*1\r\n$-1\r\n"},
			{"BZPOPMIN z 0", "ZADD z 1 item", "ZCARD z", Integer(0)},
			{"XREADGROUP GROUP g a BLOCK 0 STREAMS s >", "XADD s * f item", "XREADGROUP GROUP g b STREAMS s >", "*-1\r\n"},
		} {
			for _, follower := range []*testkit.Conn{c, other} {
				waiter := lineUp(f, 1, Words(scene.wait)...)[0]
				if follower == c {
					c.SendRaw(scene.write + "\r\n" + scene.next + "\r\n")
					c.Receive()
				} else {
					c.Do(Words(scene.write)...)
					other.SendRaw(scene.next + "\r\n")
				}
				for range strings.Count(scene.next, "\n") {
					follower.Receive()
				}
				follower.ExpectReplies(scene.want)
				if got := waiter.Receive().Raw; !strings.Contains(string(got), "item") {
					t.Errorf("%s got %q", scene.wait, got)
				}
			}
		}
	})
}

func TestAGroupsReadersSeeAnEntryBeforeALaterCommandChangesTheStream(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(2))
		c := f.Dial()
		for _, next := range []string{"DEL s", "RENAME s {s}2", "XDEL s 1", "XGROUP DESTROY s g", "XGROUP SETID s g 5"} {
			c.Do("DEL", "s")
			c.Expect(OK, "XGROUP", "CREATE", "s", "g", "0", "MKSTREAM")
			waiter := lineUp(f, 1, Words("XREADGROUP GROUP g a BLOCK 0 STREAMS s >")...)[0]
			c.SendRaw("XADD s 1 f first\r\n" + next + "\r\n")
			c.Receive()
			c.Receive()
			c.Do("XADD", "s", "9", "f", "second")
			if got := waiter.Receive().Raw; !strings.Contains(string(got), "first") {
				t.Errorf("with %s, the reader got %q", next, got)
			}
		}
	})
}

// Redis serves the reader at the next XADD. Here any look at the line may come before that, such as an audit's.
func TestAReaderOfAGroupThatIsSetBackGetsEachEntryOnce(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(2))
		c, read := f.Dial(), Words("XREADGROUP GROUP g a COUNT 1 BLOCK 0 STREAMS s >")
		c.Expect(OK, "XGROUP", "CREATE", "s", "g", "5", "MKSTREAM")
		reader := lineUp(f, 1, read...)[0]
		c.SendRaw("XADD s 1 f first\r\nXGROUP SETID s g 0\r\n")
		c.Receive()
		c.ExpectReplies(OK)
		c.Do("XADD", "s", "9", "f", "second")
		reader.Send(read...)
		for _, want := range []string{"first", "second"} {
			if got := reader.Receive().Raw; !strings.Contains(string(got), want) {
				t.Errorf("the reader got %q, want the %s entry", got, want)
			}
		}
	})
}

func TestAWaiterThatIsStuckOnAnotherShardKeepsNoCommandBack(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2), WithRelays)
	near, far := f.KeyOn(0, "near"), f.KeyOn(1, "far")
	lineUp(f, 1, "BLPOP", near, far, "0")
	f.Relays[1].Stall()
	f.Dial().Expect(Integer(0), "LLEN", near)
	f.Relays[1].Resume()
}

func TestABurstServesItsWaitersInFewRoundTrips(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(2), WithLoops(3))
		key, shard := f.KeyOn(0, "l"), f.DialShard(0)
		waiters, push := lineUp(f, 100, "BLPOP", key, "0"), []string{"RPUSH", key}
		for i := range len(waiters) - 1 {
			push = append(push, strconv.Itoa(i))
		}
		looks := func() (calls int) {
			_, _ = fmt.Sscanf(resp.InfoFields(shard.Do("INFO", "commandstats").String())["cmdstat_type"], "calls=%d", &calls) // None fails below.
			return calls
		}
		before := looks()
		f.Dial().Do(push...)
		for i, element := range push[2:] {
			waiters[i].ExpectReplies(Array(key, element))
		}
		f.AwaitWaiters(1)
		if rounds := looks() - before; rounds == 0 || rounds > 15 {
			t.Errorf("the burst took %d rounds", rounds)
		}
	})
}

func TestWaitersThatTimeOutInABurstLoseNoElement(t *testing.T) {
	t.Parallel()
	const bursts, size = 100, 20
	f := Start(t, OwnStore, WithShards(2), WithLoops(3))
	popped, stop := make(chan string, 2*bursts*size), make(chan struct{})
	var consumers sync.WaitGroup
	defer consumers.Wait()
	defer close(stop)
	for i := range 2 * size {
		c := f.Dial()
		consumers.Go(func() {
			for {
				select {
				case <-stop:
					return
				default:
				}
				reply, err := c.TryDo("BLPOP", "l", fmt.Sprintf("0.%03d", 5+i))
				if err != nil || reply.Err() != nil {
					t.Errorf("BLPOP: %q, %v", reply.Raw, err)
					return
				}
				if !reply.Null {
					popped <- reply.Elements[1].String()
				}
			}
		})
	}
	producer, seen := f.Dial(), map[string]bool{}
	for burst := range bursts {
		push := []string{"RPUSH", "l"}
		for i := range size {
			push = append(push, fmt.Sprint(burst, ":", i))
		}
		producer.Do(push...)
		testkit.Eventually(t, "every element has reached a client", func() bool { return len(popped) >= size })
		for range size {
			seen[<-popped] = true
		}
	}
	if len(seen) != bursts*size {
		t.Errorf("%d different elements were popped", len(seen))
	}
}
