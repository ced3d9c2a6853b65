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
