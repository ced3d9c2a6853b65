package pubsub_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func confirmation(command, name string, count int) string {
	return "*3\r\n" + Bulk(command) + Bulk(name) + Integer(count)
}

// Celery sends these without waiting, and then starts the task whose result is the message.
func TestASubscriptionDoesNotWaitForThoseBeforeIt(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1), WithRelays)
	c, shard := f.Dial(), f.DialShard(0)
	c.Do("SUBSCRIBE", "first")
	f.Relays[0].DelayReplies()
	c.SendRaw("SUBSCRIBE a\r\nPSUBSCRIBE b*\r\nSUBSCRIBE result\r\n")
	testkit.Eventually(t, "the shard listens, though it has confirmed nothing", func() bool { return shard.Do("PUBLISH", "result", "42").Int == 1 })
	f.Relays[0].Resume()
	c.ExpectReplies(confirmation("subscribe", "a", 2), confirmation("psubscribe", "b*", 3), confirmation("subscribe", "result", 4), Array("message", "result", "42"))
}

func TestManyUnsubscribesShareARoundTripAndFollowTheirMessages(t *testing.T) {
	const count = 200
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1), WithRelays)
	c, shard := f.Dial(), f.DialShard(0)
	var pipeline string
	for i := range count {
		c.Do("SUBSCRIBE", fmt.Sprint(i))
		pipeline += fmt.Sprint("UNSUBSCRIBE ", i, "\r\n")
	}
	f.Relays[0].DelayReplies()
	shard.Expect(Integer(1), "PUBLISH", "7", "early")
	shard.Expect(OK, "CONFIG", "RESETSTAT")
	c.SendRaw(pipeline + "SUBSCRIBE result\r\n")
	f.AwaitRequests("unsubscribe", 1)
	f.Relays[0].Resume()
	c.ExpectReplies(Array("message", "7", "early"))
	for i := range count {
		c.ExpectReplies(confirmation("unsubscribe", fmt.Sprint(i), count-1-i))
	}
	c.ExpectReplies(confirmation("subscribe", "result", 1))
	var pings int
	if _, err := fmt.Sscanf(InfoField(shard, "commandstats", "cmdstat_ping"), "calls=%d", &pings); err != nil || pings > count/2 {
		t.Errorf("%d round trips (%v)", pings, err)
	}
}

func TestARefusedSubscriptionLeavesTheRestOfItsPipelineRight(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1))
	c, shard := f.Dial(), f.DialShard(0)
	shard.Expect(OK, "ACL", "SETUSER", "default", "-psubscribe")
	c.SendRaw("SUBSCRIBE a\r\nPSUBSCRIBE p*\r\nUNSUBSCRIBE a\r\nPSUBSCRIBE p*\r\nPING\r\n")
	c.ExpectReplies(confirmation("subscribe", "a", 1))
	ExpectError(t, c.Receive(), "NOPERM")
	c.ExpectReplies(confirmation("unsubscribe", "a", 0))
	ExpectError(t, c.Receive(), "NOPERM")
	c.ExpectReplies("+PONG\r\n")
	c.Expect(Integer(0), "PUBSUB", "NUMPAT")
}

func TestPipelinesOfSubscriptionsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	lines := []string{"SUBSCRIBE %s", "UNSUBSCRIBE %s", "PSUBSCRIBE %s", "PUNSUBSCRIBE %s", "SUBSCRIBE %s b", "UNSUBSCRIBE a %s", "SSUBSCRIBE %s", "SUNSUBSCRIBE %s"}
	others := []string{"PING", "GET k", "SUBSCRIBE", "RESET", "HELLO 4", "PUBSUB NUMSUB a b c"}
	f, redis := Start(t, OwnStore), StockRedis(t)
	for seed, othersInThousand := range []int{0, 10, 300, 300} {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		var pipeline strings.Builder
		pipeline.WriteString(strings.Repeat("UNSUBSCRIBE\r\n", 300))
		for range 1500 {
			if random.IntN(1000) < othersInThousand {
				pipeline.WriteString(others[random.IntN(len(others))])
			} else {
				fmt.Fprintf(&pipeline, lines[random.IntN(len(lines))], string(rune('a'+random.IntN(3))))
			}
			pipeline.WriteString("\r\n")
		}
		got, want := f.Dial(), testkit.Dial(t, redis)
		for _, c := range []*testkit.Conn{got, want} {
			c.Do("HELLO", fmt.Sprint(2+seed%2))
			c.SendRaw(pipeline.String() + "RESET\r\nECHO end\r\n")
		}
		for expected := ""; expected != Bulk("end") && !t.Failed(); {
			expected = string(want.Receive().Raw)
			got.ExpectReplies(expected)
		}
	}
}

// Celery unsubscribes from one result, subscribes to the next, and reads its key on another connection, all without waiting.
func TestASubscriptionBeginsWhileEarlierChangesAreUnderWay(t *testing.T) {
	t.Parallel()
	for name, writes := range map[string][]string{
		"in one write":  {"UNSUBSCRIBE old\r\nSUBSCRIBE new\r\n"},
		"in two writes": {"UNSUBSCRIBE old\r\n", "SUBSCRIBE new\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := Start(t, StockRedis, WithShards(1), WithRelays)
			c, shard := f.Dial(), f.DialShard(0)
			c.Do("SUBSCRIBE", "old")
			f.Relays[0].DelayReplies()
			shard.Expect(Integer(1), "PUBLISH", "old", "early")
			for _, write := range writes {
				c.SendRaw(write)
				f.AwaitRequests("unsubscribe", 1)
			}
			testkit.Eventually(t, "the shard listens", func() bool { return shard.Do("PUBLISH", "new", "42").Int == 1 })
			shard.Do("PUBLISH", "old", "late")
			f.Relays[0].Resume()
			c.ExpectReplies(Array("message", "old", "early"), confirmation("unsubscribe", "old", 0),
				confirmation("subscribe", "new", 1), Array("message", "new", "42"))
			c.Expect(Array("pong", ""), "PING")
		})
	}
}

func TestMessagesKeepTheirPlacesAmongChangesThatOneShardDelays(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(2), WithRelays)
	c, shard := f.Dial(), f.DialShard(0)
	c.Do("SUBSCRIBE", "kept")
	f.Relays[1].DelayReplies()
	for i, change := range []struct{ line, seen string }{{"SUBSCRIBE x", " sub=2 "}, {"UNSUBSCRIBE x", " cmd=ping "}, {"SUBSCRIBE x", " cmd=subscribe "}} {
		c.SendRaw(change.line + "\r\n")
		awaitSubscribingLink(t, shard, change.seen)
		shard.Do("PUBLISH", "x", fmt.Sprint(i))
		shard.Do("PUBLISH", "kept", fmt.Sprint(i))
	}
	f.Relays[1].Resume()
	c.ExpectReplies(
		confirmation("subscribe", "x", 2), Array("message", "x", "0"), Array("message", "kept", "0"),
		confirmation("unsubscribe", "x", 1), Array("message", "kept", "1"),
		confirmation("subscribe", "x", 2), Array("message", "x", "2"), Array("message", "kept", "2"))
}

func TestMessagesThatWaitForAConfirmationAreBounded(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(2), WithRelays)
	c, shard := f.Dial(), f.DialShard(0)
	c.Do("SUBSCRIBE", "first")
	shard.Expect(OK, "CONFIG", "SET", "client-output-buffer-limit", "pubsub 0 0 0")
	f.Relays[1].DelayReplies()
	c.SendRaw("SUBSCRIBE x\r\n")
	testkit.Eventually(t, "the shard listens", func() bool { return shard.Do("PUBLISH", "x", "").Int == 1 })
	for range 34 {
		shard.Do("PUBLISH", "x", strings.Repeat("m", 1<<20))
	}
	c.ExpectClosed()
	testkit.Eventually(t, "its messages are let go", func() bool { return f.Server.Stats().ClientBytes < 1<<20 })
	shard.Expect(Integer(1), "PUBLISH", "x", "the change is still under way")
	f.Relays[1].Resume()
	testkit.Eventually(t, "nothing is left of the subscriber", func() bool {
		return f.Server.Stats().ClientBytes == 0 && len(shard.Do("PUBSUB", "CHANNELS").Elements) == 0
	})
}

func TestAnInvalidationFollowsTheConfirmationThatItsClientHasNotWaitedFor(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(2), WithRelays, WithLoops(1))
	listener, reader, key := f.Dial(), f.Dial(), f.KeyOn(0, "k")
	reader.Expect(OK, "CLIENT", "TRACKING", "ON", "REDIRECT", fmt.Sprint(listener.Do("CLIENT", "ID").Int))
	reader.Do("GET", key)
	f.Relays[1].DelayReplies()
	listener.SendRaw("SUBSCRIBE __redis__:invalidate\r\n")
	f.AwaitRequests("subscribe", 1)
	f.DialShard(0).Expect(OK, "SET", key, "new")
	reader.Expect(Bulk("new"), "GET", key) // The invalidation came ahead of this reply.
	f.Relays[1].Resume()
	listener.ExpectReplies(confirmation("subscribe", "__redis__:invalidate", 1), "*3\r\n"+Bulk("message")+Bulk("__redis__:invalidate")+Array(key))
}

func TestMessagesFlowWhileOneShardDelaysAnUnsubscribe(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(2), WithRelays)
	c, shard := f.Dial(), f.DialShard(0)
	c.Do("SUBSCRIBE", "kept")
	f.Relays[1].DelayReplies()
	c.SendRaw("UNSUBSCRIBE other\r\n")
	awaitSubscribingLink(t, shard, " cmd=ping ")
	shard.Expect(Integer(1), "PUBLISH", "kept", "news")
	c.ExpectReplies(Array("message", "kept", "news"))
	f.Relays[1].Resume()
	c.ExpectReplies(confirmation("unsubscribe", "other", 1))
}

func TestASubscriptionDoesNotGatherOnABusyLink(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1), WithRelays)
	c, shard := f.Dial(), f.DialShard(0)
	for i := range 100 { // The proxy gathers only for a shard that it has seen answer quickly.
		c.Do("SUBSCRIBE", fmt.Sprint(i))
	}
	f.Relays[0].DelayReplies()
	c.SendRaw("SUBSCRIBE " + strings.Repeat("n", 4<<10) + "\r\n")
	awaitSubscribingLink(t, shard, " sub=101 ")
	c.SendRaw("SUBSCRIBE result\r\n")
	awaitSubscribingLink(t, shard, " sub=102 ")
	f.Relays[0].Resume()
	c.ExpectReplies(confirmation("subscribe", strings.Repeat("n", 4<<10), 101), confirmation("subscribe", "result", 102))
}

// awaitSubscribingLink waits until the shard lists the proxy's link with a field.
func awaitSubscribingLink(t *testing.T, shard *testkit.Conn, field string) {
	t.Helper()
	testkit.Eventually(t, "the link has"+field, func() bool {
		return strings.Contains(shard.Do("CLIENT", "LIST", "TYPE", "pubsub").String(), field)
	})
}
