package combine_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

var soonHot = WithHotKeys(hotkey.Settings{Mode: hotkey.Split, MinRate: 10, CoolAfter: time.Hour})

// heat returns once the writes to a key are combined. The key is then missing.
func heat(f *Fixture, key string) {
	c := f.Dial()
	testkit.Eventually(f.T, "the writes are combined", func() bool {
		before := f.Stats().HotKeys.Combined
		c.SendRaw(strings.Repeat(Array("INCRBY", key, "0"), 50))
		c.ExpectReplies(slices.Repeat([]string{Integer(0)}, 50)...)
		return f.Stats().HotKeys.Combined > before
	})
	c.Expect(Integer(1), "DEL", key)
}

func TestRandomPipelinesAnswerAsOneRedis(t *testing.T) {
	t.Parallel()
	nearMax, nearMin := strconv.Itoa(math.MaxInt64-7), strconv.Itoa(math.MinInt64+7)
	writes := []string{
		"INCR k", "DECR k", "INCRBY k 3", "DECRBY k 2", "INCRBY k -4", "DECRBY k -1", "INCRBY k 0", "INCRBY k 9223372036854775807", "INCRBY k x", "INCRBY k +1",
		"HINCRBY k f 2", "HINCRBY k g 1", "HINCRBY k f -3", "LPUSH k a", "LPUSH k b c", "RPUSH k d", "RPUSH k e f g", "INCR k k",
	}
	others := []string{
		"DEL k", "DEL k", "SET k " + nearMax, "SET k " + nearMin, "SET k text", "HSET k f " + nearMax, "GET k", "LRANGE k 0 -1", "HGET k f",
		"INCR other", "EVAL return(redis.call('TYPE',KEYS[1])) 1 k", "MSET k 5 other 1",
	}
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f, random := Start(t, kind, soonHot), rand.New(rand.NewPCG(1, 2))
		heat(f, "k")
		got, want, before := f.Dial(), testkit.Dial(t, StockRedis(t)), f.Stats().HotKeys.Combined
		for range 600 {
			var lines []string
			for range 1 + random.IntN(4) {
				if random.IntN(2) == 0 {
					lines = append(lines, others[random.IntN(len(others))])
				}
				from := random.IntN(len(writes))
				for range 1 + random.IntN(8) {
					lines = append(lines, writes[(from+random.IntN(5)/3*2)%len(writes)])
				}
			}
			for _, part := range [][]string{lines[:len(lines)/2], lines[len(lines)/2:]} { // The second may find the first under way.
				for _, c := range []*testkit.Conn{got, want} {
					var wire strings.Builder
					for _, line := range part {
						wire.WriteString(Array(Words(line)...))
					}
					c.SendRaw(wire.String())
				}
			}
			for i := range lines {
				if got, want := got.Receive().Raw, want.Receive().Raw; string(got) != string(want) {
					t.Fatalf("command %d of %q:\n got %q\nwant %q", i, lines, got, want)
				}
			}
		}
		if combined := f.Stats().HotKeys.Combined - before; combined < 300 {
			t.Errorf("only %d writes were combined", combined)
		}
	})
}

func TestEveryNumberIsReturnedOnceWhileTheKeyMovesAndIsClaimed(t *testing.T) {
	t.Parallel()
	const clients, rounds, depth = 16, 150, 4
	f := Start(t, OwnStore, soonHot)
	key, apart := f.KeyOn(0, "counter"), f.KeyOn(1, "apart")
	heat(f, key)
	var group sync.WaitGroup
	var numbers [clients][]int64
	for id := range clients {
		c := f.Dial()
		group.Go(func() {
			for range rounds {
				_, err := c.Write([]byte(strings.Repeat(Array("INCR", key), depth)))
				for i := 0; i < depth && err == nil; i++ {
					reply, failure := c.TryReceive()
					numbers[id], err = append(numbers[id], reply.Int), failure
				}
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	// Each of these reads the counter and writes it again, and would lose an increment that passed its claim.
	c := f.Dial()
	for range 50 {
		c.Do("EVAL", "return redis.call('SET', KEYS[1], redis.call('GET', KEYS[1]) or 0)", "2", key, apart)
	}
	hold, next := f.Move(key, f.Config.Shards[2].Name)
	if err := hold.Drain(t.Context()); err != nil {
		t.Fatal(err)
	}
	f.DialShard(2).Expect(OK, "SET", key, f.DialShard(0).Do("GET", key).String())
	f.FinishMove(hold, next)
	group.Wait()

	for id := range clients {
		if !slices.IsSorted(numbers[id]) {
			t.Errorf("client %d has got its numbers out of order", id)
		}
	}
	for i, number := range slices.Sorted(slices.Values(slices.Concat(numbers[:]...))) {
		if number != int64(i+1) {
			t.Fatalf("number %d is missing or doubled", i+1)
		}
	}
}

func TestWritesThatOverflowStayAheadOfTheClientsLaterCommands(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, soonHot, WithRelays)
	key := f.KeyOn(0, "counter")
	heat(f, key)
	c := f.Dial()
	for _, later := range [][2]string{{"GET " + key, Bulk(strconv.Itoa(math.MaxInt64))}, {"INCRBY " + key + " 0", Integer(math.MaxInt64)}} {
		c.Expect(OK, "SET", key, strconv.Itoa(math.MaxInt64-2))
		before := f.Stats().HotKeys.Combinations
		f.Relays[0].Stall()
		c.SendRaw(strings.Repeat(Array("INCR", key), 3))
		testkit.Eventually(t, "they have been sent as one", func() bool { return f.Stats().HotKeys.Combinations > before })
		c.Send(Words(later[0])...)
		f.Stats() // The loop has had its turn.
		f.Relays[0].Resume()
		c.ExpectReplies(Integer(math.MaxInt64-1), Integer(math.MaxInt64), "-ERR increment or decrement would overflow\r\n", later[1])
	}
}

func TestEachWriteLearnsWhetherItMayHaveBeenApplied(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, soonHot, WithRelays)
	key := f.KeyOn(0, "queue")
	heat(f, key)
	c, before := f.Dial(), f.Stats()
	c.Expect(Integer(0), "LLEN", key) // Its loop has a connection now.
	f.Relays[0].DelayReplies()
	c.SendRaw(strings.Repeat(Array("RPUSH", key, "sent"), 2))
	testkit.Eventually(t, "the shard has the first two", func() bool { return f.DialShard(0).Do("LLEN", key).Int == 2 })
	c.SendRaw(strings.Repeat(Array("RPUSH", key, "kept"), 2))
	f.AwaitRequests("rpush", before.Commands["rpush"].Requests+4)
	f.Relays[0].Cut()
	for _, ending := range []string{"may have been applied", "may have been applied", "was not applied", "was not applied"} {
		ExpectError(t, c.Receive(), ending)
	}
	f.DialShard(0).Expect(Array("sent", "sent"), "LRANGE", key, "0", "-1")
}

func TestASubscriberGetsANotificationForEachWrite(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, soonHot)
	heat(f, "k")
	c := f.Dial()
	c.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", "KEA")
	for _, subscription := range []string{"SUBSCRIBE __keyspace@0__:k", "PSUBSCRIBE __keyevent@*:incrby"} {
		subscriber := f.Dial()
		subscriber.Do(Words(subscription)...)
		c.SendRaw(strings.Repeat(Array("INCRBY", "k", "0"), 20))
		c.ExpectReplies(slices.Repeat([]string{Integer(0)}, 20)...)
		for range 20 {
			subscriber.Receive()
		}
		subscriber.Expect(Array("pong", ""), "PING")
		subscriber.Do("RESET")
	}
}

func TestAWriteStaysBehindThoseThatWaitForAReplica(t *testing.T) {
	t.Parallel()
	someWait := func(pool *conf.Pool) {
		pool.WriteAck = conf.WriteAck{Mode: conf.AckReplica, Prefixes: []string{"ack:"}}
	}
	p := StartPair(t, StockRedis, soonHot, WithConfig(someWait))
	heat(p.Fixture, "k")
	c := p.Dial()
	for range 20 {
		c.SendRaw("SET ack:x 1\r\nSET k 10\r\nINCR k\r\nGET k\r\n")
		c.ExpectReplies(OK, OK, Integer(11), Bulk("11"))
	}
}

func TestAReadIsNotRepeatedBehindItsClientsCombinedWrites(t *testing.T) {
	t.Parallel()
	p := StartPair(t, StockRedis, soonHot)
	heat(p.Fixture, "k")
	c := p.Dial()
	c.Expect(OK, "SET", "k", "0")
	p.Relays[0].DelayReplies()
	c.SendRaw("GET k\r\nINCR k\r\nINCR k\r\n")
	testkit.Eventually(t, "the shard has the writes", func() bool { return p.Primary.Do("GET", "k").String() == "2" })
	p.Relays[0].Cut()
	p.Relays[0].Resume()
	ExpectError(t, c.Receive(), "unavailable")
}

func TestAClientThatBlocksOnTheOnlyShardGetsTheFirstPush(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, soonHot, WithShards(1))
	heat(f, "k")
	waiter, c := f.Dial(), f.Dial()
	waiter.Send("BLPOP", "k", "0")
	f.AwaitBlocked(0)
	c.SendRaw("LPUSH k a\r\nLPUSH k b\r\n")
	c.ExpectReplies(Integer(1), Integer(1))
	waiter.ExpectReplies(Array("k", "a"))
}
