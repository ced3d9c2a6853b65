package pubsub_test

import (
	"strconv"
	"strings"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func TestSubscriptionsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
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
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		near, nearToo, modern, far := f.Dial(), f.Dial(), f.DialRESP3(), f.SecondProxy().Dial()
		for _, c := range []*testkit.Conn{near, nearToo, modern} {
			c.Do("SUBSCRIBE", "news")
		}
		far.Do("PSUBSCRIBE", "n*")
		expect := func(message string) {
			t.Helper()
			near.ExpectReplies(Array("message", "news", message))
			nearToo.ExpectReplies(Array("message", "news", message))
			modern.ExpectReplies(">" + Array("message", "news", message)[1:])
			far.ExpectReplies(Array("pmessage", "n*", "news", message))
		}

		c := f.Dial()
		c.Expect(Integer(3), "PUBLISH", "news", "plain")
		expect("plain")
		for shard := range f.Shards {
			key := f.KeyOn(shard, "k")
			c.SendRaw("MULTI\r\n" + Array("SETEX", key, "60", "v") + "PUBLISH news multi\r\nEXEC\r\n")
			c.ExpectReplies(OK, Queued, Queued, "*2\r\n"+OK+Integer(3))
			expect("multi")
			c.Do("EVAL", "redis.call('PUBLISH', 'news', 'lua')", "1", key)
			expect("lua")
		}
		c.Expect("*2\r\n"+Bulk("news")+Integer(3), "PUBSUB", "NUMSUB", "news")
		nearToo.Do("UNSUBSCRIBE")
		c.Expect(Integer(2), "PUBLISH", "news", "last")
		near.ExpectReplies(Array("message", "news", "last"))
		nearToo.Expect("+PONG\r\n", "PING")
	})
}

func TestShardChannelsAreANameSpaceOfTheirOwn(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	subscriber, c := f.Dial(), f.Dial()
	for shard := range f.Shards {
		channel := f.KeyOn(shard, "channel")
		subscriber.Do("SSUBSCRIBE", channel)
		c.Expect(Integer(0), "PUBLISH", channel, "plain")
		c.Expect(Integer(1), "SPUBLISH", channel, "sharded")
		subscriber.ExpectReplies(Array("smessage", channel, "sharded"))
	}
}

func TestMessagesKeepTheirOrderAndFollowTheWritesBeforeThem(t *testing.T) {
	t.Parallel()
	const count = 500
	f := Start(t, OwnStore, WithRelays)
	subscriber, c, key := f.Dial(), f.Dial(), f.KeyOn(3, "k")
	subscriber.Do("PSUBSCRIBE", "*")
	f.Relays[3].Stall()
	c.Send("SET", key, "written")
	for i := range count {
		c.Send("PUBLISH", strconv.Itoa(i), "m")
	}
	if f.AwaitStandstill("set"); f.Stats().Commands["publish"].Requests != 0 {
		t.Error("a message overtook the write before it")
	}
	f.Relays[3].Resume()
	for i := range count {
		subscriber.ExpectReplies(Array("pmessage", "*", strconv.Itoa(i), "m"))
	}
}

func TestKeyspaceNotificationsComeFromEveryShard(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		subscriber, c := f.Dial(), f.Dial()
		c.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", "EA")
		subscriber.Do("PSUBSCRIBE", "*")
		for shard := range f.Shards {
			c.Expect(OK, "SET", f.KeyOn(shard, "k"), "v")
			subscriber.ExpectReplies(Array("pmessage", "*", "__keyevent@0__:set", f.KeyOn(shard, "k")))
		}
		c.Do("WAIT", "0", "0")
		c.Expect(Integer(1), "COPY", f.KeyOn(0, "k"), "copy") // The proxy's own channel and keys stay unseen.
		subscriber.ExpectReplies(Array("pmessage", "*", "__keyevent@0__:copy_to", "copy"))
	})
}

func TestSubscribersThatMayHaveMissedAShardsMessagesAreClosed(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays)
	before, during := f.Dial(), f.Dial()
	before.Do("SUBSCRIBE", "a")
	f.Relays[0].Down()
	before.ExpectClosed()
	during.Expect("*3\r\n"+Bulk("subscribe")+Bulk("b")+Integer(1), "SUBSCRIBE", "b")
	c := f.Dial()
	testkit.Eventually(t, "publishing avoids the lost shard", func() bool { return c.Do("PUBLISH", "b", "meanwhile").Err() == nil })
	during.ExpectReplies(Array("message", "b", "meanwhile"))

	f.Relays[0].Up()
	during.ExpectClosed() // The shard was back before the proxy heard it.
	after := f.Dial()
	after.Do("SUBSCRIBE", "b")
	f.DialShard(0).Expect(Integer(1), "PUBLISH", "b", "again")
	after.ExpectReplies(Array("message", "b", "again"))
	if closed := f.Stats().MissedMessages; closed != 2 {
		t.Errorf("%d were counted, want 2", closed)
	}
}

func TestASubscriberHearsMessagesWhileItIsBlocked(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c := f.DialRESP3()
	c.Do("SUBSCRIBE", "news")
	c.Send("BLPOP", f.KeyOn(0, "queue"), "0")
	f.AwaitWaiters(1)
	f.Dial().Do("PUBLISH", "news", "now")
	c.ExpectReplies(">" + Array("message", "news", "now")[1:])
}

func TestASubscriberThatDoesNotReadIsDisconnected(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1))
	f.Dial().Do("SUBSCRIBE", "flood")
	c, message := f.Dial(), strings.Repeat("m", 1<<20)
	testkit.Eventually(t, "the subscriber is gone", func() bool { return c.Do("PUBLISH", "flood", message).Int == 0 })
	if stats := f.Stats(); stats.ClientErrors != 1 {
		t.Errorf("%d clients were dropped, want 1", stats.ClientErrors)
	}
}
