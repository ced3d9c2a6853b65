package proxy_test

import (
	"testing"

	"keyway/internal/testkit"
)

func invalidation(keys ...string) string { return ">2\r\n" + bulk("invalidate") + array(keys...) }

const invalidateAll = ">2\r\n$10\r\ninvalidate\r\n_\r\n"

func TestTrackingOptionsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		sameAsRedis(t, kind, `
			CLIENT TRACKINGINFO
			CLIENT GETREDIR
			CLIENT CACHING YES
			CLIENT TRACKING MAYBE
			CLIENT TRACKING ON NOSUCH
			CLIENT TRACKING ON PREFIX a
			CLIENT TRACKING ON BCAST OPTIN
			CLIENT TRACKING ON OPTIN OPTOUT
			CLIENT TRACKING ON BCAST PREFIX ab PREFIX a
			CLIENT TRACKING ON REDIRECT 99999
			CLIENT TRACKING ON REDIRECT x
			CLIENT TRACKING ON OPTIN NOLOOP
			CLIENT TRACKING ON OPTOUT
			CLIENT TRACKING ON BCAST
			CLIENT CACHING NO
			CLIENT CACHING YES
			CLIENT TRACKINGINFO
			CLIENT GETREDIR
			CLIENT TRACKING OFF
			CLIENT TRACKING ON BCAST PREFIX b PREFIX a
			CLIENT TRACKING ON BCAST PREFIX ax
			CLIENT TRACKINGINFO`)
	})
}

func TestATrackingClientHearsOnceOfEachKeyThatItRead(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind)
		c, writer, a, b := f.dialRESP3(), f.dial(), f.keyOn(0, "a"), f.keyOn(1, "b")
		c.Expect(ok, "CLIENT", "TRACKING", "ON")
		c.Expect(ok, "SELECT", "1")
		writer.Expect(ok, "SELECT", "1")
		c.Do("MGET", a, b)
		for _, key := range []string{a, b} {
			writer.Do("SET", f.keyOn(0, "unread"), "v")
			writer.Do("SET", key, "1")
			writer.Do("SET", key, "2")
			c.ExpectReplies(invalidation(key))
		}
		c.Expect(bulk("2"), "GET", a)
		c.Expect(ok, "CLIENT", "TRACKING", "OFF")
		writer.Do("SET", a, "3")
		c.Expect(bulk("3"), "GET", a)
	})
}

func TestOptInTracksOnlyTheNextCommandOrTransaction(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind)
		c, writer := f.dialRESP3(), f.dial()
		single, inMulti, skipped := f.keyOn(1, "a"), f.keyOn(1, "b"), f.keyOn(1, "c")
		c.SendRaw("CLIENT TRACKING ON OPTIN\r\nCLIENT CACHING YES\r\n" + array("GET", single) + array("GET", skipped) +
			"CLIENT CACHING YES\r\nMULTI\r\n" + array("GET", inMulti) + "EXEC\r\n" + array("GET", skipped))
		c.ExpectReplies(ok, ok, "_\r\n", "_\r\n", ok, ok, queued, "*1\r\n_\r\n", "_\r\n")
		for _, key := range []string{skipped, single, inMulti} {
			writer.Do("SET", key, "v")
		}
		c.ExpectReplies(invalidation(single), invalidation(inMulti))
	})
}

func TestAnInvalidationNeverOvertakesTheReplyThatItConcerns(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis, withRelays)
	c, slow, key := f.dialRESP3(), f.keyOn(0, "slow"), f.keyOn(1, "k")
	c.Expect(ok, "CLIENT", "TRACKING", "ON")
	f.relays[0].DelayReplies()
	c.SendRaw(array("GET", slow) + array("GET", key))
	direct := f.dialShard(1)
	testkit.Eventually(t, "the key is read", func() bool { return infoField(direct, "stats", "tracking_total_keys") == "1" })
	direct.Expect(ok, "SET", key, "new")
	f.awaitStandstill("get")
	f.relays[0].Resume()
	c.ExpectReplies("_\r\n", "_\r\n", invalidation(key))
}

func TestInvalidationsMayBeRedirectedInRESP2(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind)
		inbox, c := f.dial(), f.dial()
		id := inbox.Do("CLIENT", "ID").String()
		inbox.Do("SUBSCRIBE", "__redis__:invalidate")
		c.Expect(ok, "CLIENT", "TRACKING", "ON", "REDIRECT", id)
		c.Expect("$-1\r\n", "GET", "k")
		f.dial().Do("SET", "k", "v")
		inbox.ExpectReplies("*3\r\n" + bulk("message") + bulk("__redis__:invalidate") + array("k"))
		c.Expect(bulk("v"), "GET", "k")
	})
}

func TestALostLinkEmptiesTheClientsCacheAndBroadcastsResume(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays)
	c, key := f.dialRESP3(), f.keyOn(2, "user:")
	c.Expect(ok, "CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", "user:")
	direct := f.dialShard(2)
	direct.Do("SET", "other", "v")
	direct.Do("SET", key, "v")
	c.ExpectReplies(invalidation(key))
	f.relays[2].Cut()
	c.ExpectReplies(invalidateAll, invalidateAll) // when it is lost, and when it is heard again
	direct.Do("SET", key, "v")
	c.ExpectReplies(invalidation(key))
}

func TestTheProxysOwnTransactionsLeaveATrackingClientsWatchAlone(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withCrossShardWrites)
	c, other, key := f.dial(), f.dial(), f.keyOn(0, "k")
	c.Expect(ok, "CLIENT", "TRACKING", "ON")
	c.Expect(ok, "WATCH", key)
	c.Expect("*-1\r\n", "BLPOP", f.keyOn(0, "queue"), "0.001")
	c.Expect(integer(0), "SUNIONSTORE", f.keyOn(0, "to"), f.keyOn(1, "from"))
	other.Expect(ok, "SET", key, "theirs")
	c.SendRaw("MULTI\r\n" + array("SET", key, "ours") + "EXEC\r\n")
	c.ExpectReplies(ok, queued, "*-1\r\n")
}
