package proxy_test

import (
	"strconv"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

// publishOnShard publishes around the proxy, once the proxy listens there.
func (f *fixture) publishOnShard(shard int, channel, message string) {
	direct := f.dialShard(shard)
	testkit.Eventually(f.t, "the proxy listens", func() bool { return direct.Do("PUBSUB", "NUMSUB", channel).Elements[1].Int > 0 })
	direct.Do("PUBLISH", channel, message)
}

func TestSubscriptionsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		sameAsRedis(t, kind, `
			UNSUBSCRIBE
			PUNSUBSCRIBE nothing
			PUBLISH c nobody
			PUBSUB NUMSUB a b
			PUBSUB CHANNELS a b
			SUBSCRIBE a
			SUBSCRIBE a
			PSUBSCRIBE p*
			SSUBSCRIBE s
			SUBSCRIBE ""
			PING
			PING text
			GET k
			PUBSUB NUMPAT
			PUBSUB CHANNELS a*
			PUBSUB SHARDNUMSUB s a
			UNSUBSCRIBE ""
			UNSUBSCRIBE
			PUNSUBSCRIBE
			GET k
			SUNSUBSCRIBE
			GET k
			SUBSCRIBE a
			RESET
			PUBSUB CHANNELS`)
	})
}

func TestAMessagePublishedAnywhereReachesEachSubscriberOnce(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind)
		near, nearToo, modern, far := f.dial(), f.dial(), f.dialRESP3(), f.secondProxy().dial()
		for _, c := range []*testkit.Conn{near, nearToo, modern} {
			c.Do("SUBSCRIBE", "news")
		}
		far.Do("PSUBSCRIBE", "n*")
		expect := func(message string) {
			t.Helper()
			near.ExpectReplies(array("message", "news", message))
			nearToo.ExpectReplies(array("message", "news", message))
			modern.ExpectReplies(">" + array("message", "news", message)[1:])
			far.ExpectReplies(array("pmessage", "n*", "news", message))
		}

		c := f.dial()
		c.Expect(integer(3), "PUBLISH", "news", "plain")
		expect("plain")
		for shard := range f.shards {
			key := f.keyOn(shard, "k")
			c.SendRaw("MULTI\r\n" + array("SETEX", key, "60", "v") + "PUBLISH news multi\r\nEXEC\r\n")
			c.ExpectReplies(ok, queued, queued, "*2\r\n"+ok+integer(3))
			expect("multi")
			c.Do("EVAL", "redis.call('PUBLISH', 'news', 'lua')", "1", key)
			expect("lua")
		}
		c.Expect("*2\r\n"+bulk("news")+integer(3), "PUBSUB", "NUMSUB", "news")
		nearToo.Do("UNSUBSCRIBE")
		c.Expect(integer(2), "PUBLISH", "news", "last")
		near.ExpectReplies(array("message", "news", "last"))
		nearToo.Expect("+PONG\r\n", "PING")
	})
}

func TestShardChannelsAreANameSpaceOfTheirOwn(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	subscriber, c := f.dial(), f.dial()
	for shard := range f.shards {
		channel := f.keyOn(shard, "channel")
		subscriber.Do("SSUBSCRIBE", channel)
		c.Expect(integer(0), "PUBLISH", channel, "plain")
		c.Expect(integer(1), "SPUBLISH", channel, "sharded")
		subscriber.ExpectReplies(array("smessage", channel, "sharded"))
	}
}

func TestMessagesKeepTheirOrderAndFollowTheWritesBeforeThem(t *testing.T) {
	t.Parallel()
	const count = 500
	f := start(t, ownStore, withRelays)
	subscriber, c, key := f.dial(), f.dial(), f.keyOn(3, "k")
	subscriber.Do("PSUBSCRIBE", "*")
	f.relays[3].Stall()
	c.Send("SET", key, "written")
	for i := range count {
		c.Send("PUBLISH", strconv.Itoa(i), "m")
	}
	if f.awaitStandstill("set"); f.stats().Commands["publish"].Requests != 0 {
		t.Error("a message overtook the write before it")
	}
	f.relays[3].Resume()
	for i := range count {
		subscriber.ExpectReplies(array("pmessage", "*", strconv.Itoa(i), "m"))
	}
}

func TestKeyspaceNotificationsComeFromEveryShard(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withCrossShardWrites)
		subscriber, c := f.dial(), f.dial()
		c.Expect(ok, "CONFIG", "SET", "notify-keyspace-events", "EA")
		subscriber.Do("PSUBSCRIBE", "*")
		for shard := range f.shards {
			c.Expect(ok, "SET", f.keyOn(shard, "k"), "v")
			subscriber.ExpectReplies(array("pmessage", "*", "__keyevent@0__:set", f.keyOn(shard, "k")))
		}
		c.Do("WAIT", "0", "0")
		c.Expect(integer(1), "COPY", f.keyOn(0, "k"), "copy") // The proxy's own channel and keys stay unseen.
		subscriber.ExpectReplies(array("pmessage", "*", "__keyevent@0__:copy_to", "copy"))
	})
}

func TestSubscriptionsSurviveAShardsAbsence(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays)
	before, during := f.dial(), f.dial()
	before.Do("SUBSCRIBE", "a")
	f.relays[0].Down()
	during.Expect("*3\r\n"+bulk("subscribe")+bulk("b")+integer(1), "SUBSCRIBE", "b")
	c := f.dial()
	testkit.Eventually(t, "publishing avoids the lost shard", func() bool { return c.Do("PUBLISH", "b", "meanwhile").Err() == nil })
	during.ExpectReplies(array("message", "b", "meanwhile"))

	f.relays[0].Up()
	f.publishOnShard(0, "a", "again")
	f.publishOnShard(0, "b", "again")
	before.ExpectReplies(array("message", "a", "again"))
	during.ExpectReplies(array("message", "b", "again"))
}

func TestASubscriberHearsMessagesWhileItIsBlocked(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	c := f.dialRESP3()
	c.Do("SUBSCRIBE", "news")
	c.Send("BLPOP", f.keyOn(0, "queue"), "0")
	f.awaitBlocked(0)
	f.dial().Do("PUBLISH", "news", "now")
	c.ExpectReplies(">" + array("message", "news", "now")[1:])
}

func TestASubscriberThatDoesNotReadIsDisconnected(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(1))
	f.dial().Do("SUBSCRIBE", "flood")
	c, message := f.dial(), strings.Repeat("m", 1<<20)
	testkit.Eventually(t, "the subscriber is gone", func() bool { return c.Do("PUBLISH", "flood", message).Int == 0 })
	if stats := f.stats(); stats.ClientErrors != 1 {
		t.Errorf("%d clients were dropped, want 1", stats.ClientErrors)
	}
}
