package tracker_test

import (
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func TestTrackingOptionsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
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
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		c, writer, a, b := f.DialRESP3(), f.Dial(), f.KeyOn(0, "a"), f.KeyOn(1, "b")
		c.Expect(OK, "CLIENT", "TRACKING", "ON")
		c.Expect(OK, "SELECT", "1")
		writer.Expect(OK, "SELECT", "1")
		c.Do("MGET", a, b)
		for _, key := range []string{a, b} {
			writer.Do("SET", f.KeyOn(0, "unread"), "v")
			writer.Do("SET", key, "1")
			writer.Do("SET", key, "2")
			c.ExpectReplies(Invalidation(key))
		}
		c.Expect(Bulk("2"), "GET", a)
		c.Expect(OK, "CLIENT", "TRACKING", "OFF")
		writer.Do("SET", a, "3")
		c.Expect(Bulk("3"), "GET", a)
	})
}

func TestOptInTracksOnlyTheNextCommandOrTransaction(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		c, writer := f.DialRESP3(), f.Dial()
		single, inMulti, skipped := f.KeyOn(1, "a"), f.KeyOn(1, "b"), f.KeyOn(1, "c")
		c.SendRaw("CLIENT TRACKING ON OPTIN\r\nCLIENT CACHING YES\r\n" + Array("GET", single) + Array("GET", skipped) +
			"CLIENT CACHING YES\r\nMULTI\r\n" + Array("GET", inMulti) + "EXEC\r\n" + Array("GET", skipped))
		c.ExpectReplies(OK, OK, "_\r\n", "_\r\n", OK, OK, Queued, "*1\r\n_\r\n", "_\r\n")
		for _, key := range []string{skipped, single, inMulti} {
			writer.Do("SET", key, "v")
		}
		c.ExpectReplies(Invalidation(single), Invalidation(inMulti))
	})
}

func TestAnInvalidationNeverOvertakesTheReplyThatItConcerns(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithRelays)
	c, slow, key := f.DialRESP3(), f.KeyOn(0, "slow"), f.KeyOn(1, "k")
	c.Expect(OK, "CLIENT", "TRACKING", "ON")
	f.Relays[0].DelayReplies()
	c.SendRaw(Array("GET", slow) + Array("GET", key))
	direct := f.DialShard(1)
	testkit.Eventually(t, "the key is read", func() bool { return InfoField(direct, "stats", "tracking_total_keys") == "1" })
	direct.Expect(OK, "SET", key, "new")
	f.AwaitStandstill("get")
	f.Relays[0].Resume()
	c.ExpectReplies("_\r\n", "_\r\n", Invalidation(key))
}

func TestInvalidationsMayBeRedirectedInRESP2(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		inbox, c := f.Dial(), f.Dial()
		id := inbox.Do("CLIENT", "ID").String()
		inbox.Do("SUBSCRIBE", "__redis__:invalidate")
		c.Expect(OK, "CLIENT", "TRACKING", "ON", "REDIRECT", id)
		c.Expect("$-1\r\n", "GET", "k")
		f.Dial().Do("SET", "k", "v")
		inbox.ExpectReplies("*3\r\n" + Bulk("message") + Bulk("__redis__:invalidate") + Array("k"))
		c.Expect(Bulk("v"), "GET", "k")
	})
}

func TestALostLinkEmptiesTheClientsCacheAndBroadcastsResume(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays)
	c, key := f.DialRESP3(), f.KeyOn(2, "user:")
	c.Expect(OK, "CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", "user:")
	direct := f.DialShard(2)
	direct.Do("SET", "other", "v")
	direct.Do("SET", key, "v")
	c.ExpectReplies(Invalidation(key))
	f.Relays[2].Cut()
	c.ExpectReplies(InvalidateAll, InvalidateAll) // when it is lost, and when it is heard again
	direct.Do("SET", key, "v")
	c.ExpectReplies(Invalidation(key))
}

func TestTheProxysOwnTransactionsLeaveATrackingClientsWatchAlone(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c, other, key := f.Dial(), f.Dial(), f.KeyOn(0, "k")
	c.Expect(OK, "CLIENT", "TRACKING", "ON")
	c.Expect(OK, "WATCH", key)
	c.Expect("*-1\r\n", "BLPOP", f.KeyOn(0, "queue"), "0.001")
	c.Expect(Integer(0), "SUNIONSTORE", f.KeyOn(0, "to"), f.KeyOn(1, "from"))
	other.Expect(OK, "SET", key, "theirs")
	c.SendRaw("MULTI\r\n" + Array("SET", key, "ours") + "EXEC\r\n")
	c.ExpectReplies(OK, Queued, "*-1\r\n")
}
