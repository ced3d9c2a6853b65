package pubsub_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// burst publishes ARGV[1] messages of 50 KB, in turn on ARGV[2] channels.
const burst = `local padding = string.rep('m', 50000)
for i = 0, ARGV[1] - 1 do redis.call('PUBLISH', 'c' .. i % ARGV[2] .. '.', i .. padding) end`

func TestABurstFromOneScriptIsDeliveredAsByOneRedis(t *testing.T) {
	t.Parallel()
	const messages, channels = 2000, 50
	padding := strings.Repeat("m", 50_000)
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(1), WithLoops(1))
		var subscribers []*testkit.Conn
		for i := range channels {
			c := f.Dial()
			c.Do("SUBSCRIBE", "everybody") // That must not keep them on one link.
			if subscribers = append(subscribers, c); i%2 == 0 {
				c.Do("SUBSCRIBE", fmt.Sprint("c", i, "."))
			} else {
				c.Do("PSUBSCRIBE", fmt.Sprint("c", i, ".*"))
			}
		}
		publisher := f.Dial()
		publisher.Do("EVAL", burst, "0", strconv.Itoa(messages), strconv.Itoa(channels))
		publisher.Expect(Integer(channels), "PUBLISH", "everybody", "done")
		for i, c := range subscribers {
			for n := i; n < messages; n += channels {
				if got := c.Receive().Elements; got[len(got)-1].String() != strconv.Itoa(n)+padding {
					t.Fatalf("subscriber %d got %.20q, want message %d", i, got[len(got)-1].Text, n)
				}
			}
			c.ExpectReplies(Array("message", "everybody", "done"))
		}
	})
}

func TestASubscriberThatOverrunsItsLinkIsClosedAndOthersAreNot(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(1), WithLoops(1))
		f.DialShard(0).Expect(OK, "CONFIG", "SET", "client-output-buffer-limit", "pubsub 1mb 0 0")
		modest, greedy := f.Dial(), f.Dial()
		modest.Do("SUBSCRIBE", "c0.")
		greedy.Do("PSUBSCRIBE", "*")
		f.Dial().Do("EVAL", burst, "0", "50", "50")
		greedy.ExpectClosed()
		modest.ExpectReplies(Array("message", "c0.", "0"+strings.Repeat("m", 50_000)))
		modest.Expect(Array("pong", ""), "PING")
	})
}

func TestSubscribersOfOneChannelShareALinkAndEachMessage(t *testing.T) {
	t.Parallel()
	const count, messages = 40, 10
	f := Start(t, OwnStore, WithShards(1), WithLoops(1), WithClientMemory(4<<20))
	var subscribers []*testkit.Conn
	for i := range count {
		subscribers = append(subscribers, []func() *testkit.Conn{f.Dial, f.DialRESP3}[i%2]())
		for _, channel := range Words("a b c d e f") {
			subscribers[i].Do("SUBSCRIBE", channel)
		}
	}
	message, direct := strings.Repeat("m", 150<<10), f.DialShard(0)
	for range messages {
		direct.Expect(Integer(1), "PUBLISH", "f", message)
	}
	for i, c := range subscribers {
		for range messages {
			c.ExpectReplies("*>"[i%2:][:1] + Array("message", "f", message)[1:])
		}
	}
	testkit.Eventually(t, "nothing is held", func() bool { return f.Server.Stats().ClientBytes == 0 })
}

func TestLinksOfSubscribersThatHaveLeftAreClosed(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1), WithLoops(1))
	var subscribers []*testkit.Conn
	for i := range 40 {
		subscribers = append(subscribers, f.Dial())
		subscribers[i].Do("SUBSCRIBE", strconv.Itoa(i))
	}
	if links := f.Stats().Shards[0].Links; links != 32 {
		t.Errorf("there are %d links, want 32", links)
	}
	for _, c := range subscribers {
		c.Do("UNSUBSCRIBE")
	}
	if links := f.Stats().Shards[0].Links; links != 1 {
		t.Errorf("%d links are left, want 1", links)
	}
}

func TestASubscriptionThatOneShardRefusesIsNotKeptHalfDeaf(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(2), WithLoops(1))
	before, during := f.Dial(), f.Dial()
	before.Do("SUBSCRIBE", "a")
	f.DialShard(1).Expect(OK, "ACL", "SETUSER", "default", "-psubscribe")
	during.Do("PSUBSCRIBE", "b*")
	during.ExpectClosed()
	before.Expect(Array("pong", ""), "PING")
}

func TestAMoveEndsOnlyOnceItsNewShardIsHeard(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1))
	f.Dial().Do("SUBSCRIBE", "news")
	f.AddShard()
	direct := f.DialShard(1)
	hold, next := f.Move("k", "s1")
	began := time.Now()
	f.FinishMove(hold, next)
	if gaveUp := time.Since(began) >= 500*time.Millisecond; direct.Do("PUBLISH", "news", "first").Int != 1 && !gaveUp {
		t.Error("the new shard's first message was not heard")
	}
}

func TestSubscriptionsPastALimitAreRefusedWhole(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore, WithShards(1)).Dial()
	words := []string{"PSUBSCRIBE"}
	for i := range 1<<14 + 1 {
		words = append(words, strconv.Itoa(i))
	}
	c.ExpectError(words, "at most 16384 patterns")
	c.ExpectError([]string{"SUBSCRIBE", "a", strings.Repeat("n", 64<<10+1)}, "at most 65536 bytes")
	c.Expect("*0\r\n", "PUBSUB", "CHANNELS")
}
