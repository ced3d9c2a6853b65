package backend_test

import (
	"regexp"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func another(t *testing.T, c *testkit.Conn) *testkit.Conn {
	return testkit.Dial(t, c.RemoteAddr().String())
}

func trackingClient(t *testing.T, c *testkit.Conn, options ...string) *testkit.Conn {
	reader := another(t, c)
	reader.Do("HELLO", "3")
	reader.Expect(ok, append([]string{"CLIENT", "TRACKING", "ON"}, options...)...)
	return reader
}

func invalidation(keys ...string) string {
	return ">2\r\n$10\r\ninvalidate\r\n" + storetest.Array(keys...)
}

func TestAMessageReachesChannelPatternAndShardSubscribersApart(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		byName, byPattern, byShard := another(t, c), another(t, c), another(t, c)
		byName.Do("SUBSCRIBE", "news")
		byPattern.Do("PSUBSCRIBE", "n*")
		byShard.Do("SSUBSCRIBE", "news")
		c.Expect(":2\r\n", "PUBLISH", "news", "a")
		c.Expect(":1\r\n", "SPUBLISH", "news", "b")
		byName.ExpectReplies(storetest.Array("message", "news", "a"))
		byPattern.ExpectReplies(storetest.Array("pmessage", "n*", "news", "a"))
		byShard.ExpectReplies(storetest.Array("smessage", "news", "b"))
		byName.Close()
		storetest.AwaitInfo(t, c, "pubsub_channels", 0)
	})
}

func TestCreationMissesAndExpiryAreAnnounced(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		c.Expect(ok, "CONFIG", "SET", "notify-keyspace-events", "Kxnm")
		listener := another(t, c)
		listener.Do("SUBSCRIBE", "__keyspace@0__:k")
		c.Do("GET", "k")
		c.Do("SET", "k", "v", "PX", "1")
		for _, event := range []string{"keymiss", "new", "expired"} {
			listener.ExpectReplies(storetest.Array("message", "__keyspace@0__:k", event))
		}
	})
}

func TestTrackingReportsAChangeOncePerReadAndAFlushAsNull(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		reader := trackingClient(t, c, "NOLOOP")
		reader.Do("MGET", "a", "own")
		reader.Expect(ok, "SET", "own", "1")
		c.Do("SET", "a", "1")
		c.Do("SET", "a", "2")
		c.Do("FLUSHALL")
		reader.ExpectReplies(invalidation("a"), ">2\r\n$10\r\ninvalidate\r\n_\r\n")
		reader.Expect("+PONG\r\n", "PING")
	})
}

func TestOptInAndOptOutApplyToTheNextCommandOnly(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		in, out := trackingClient(t, c, "OPTIN"), trackingClient(t, c, "OPTOUT")
		for reader, answer := range map[*testkit.Conn]string{in: "YES", out: "NO"} {
			reader.Expect(ok, "CLIENT", "CACHING", answer)
			reader.Do("GET", "first")
			reader.Do("GET", "second")
		}
		c.Do("MSET", "first", "1", "second", "2")
		for reader, key := range map[*testkit.Conn]string{in: "first", out: "second"} {
			reader.ExpectReplies(invalidation(key))
			reader.Expect("+PONG\r\n", "PING")
		}
	})
}

func TestBroadcastTrackingReportsUnreadKeysUnderItsPrefix(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		reader := trackingClient(t, c, "BCAST", "PREFIX", "user:")
		c.Do("MSET", "user:2", "b", "order:1", "x", "user:1", "a")
		reader.ExpectReplies(invalidation("user:1", "user:2"))
		reader.ExpectError([]string{"CLIENT", "TRACKING", "ON", "BCAST", "PREFIX", "us"}, "overlaps with an existing prefix 'user:'")
	})
}

func TestInvalidationsCanBeRedirectedToASubscriberUntilItLeaves(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		listener := another(t, c)
		id := listener.Do("CLIENT", "ID").String()
		listener.Do("SUBSCRIBE", "__redis__:invalidate")
		reader := trackingClient(t, c, "REDIRECT", id)
		reader.Do("MGET", "a", "b")
		c.Do("SET", "a", "1")
		listener.ExpectReplies("*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n" + storetest.Array("a"))
		listener.Close()
		storetest.AwaitInfo(t, c, "connected_clients", 2)
		c.Do("SET", "b", "1")
		reader.ExpectReplies(">2\r\n$21\r\ntracking-redir-broken\r\n:" + id + "\r\n")
	})
}

func TestAFullTrackingTableTellsReadersWhatItForgets(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t, "tracking-table-max-keys", "2"))
	reader := trackingClient(t, c)
	reader.Do("MGET", "a", "b", "c")
	if push := reader.Receive(); push.Elements[0].String() != "invalidate" {
		t.Errorf("got %q", push.Raw)
	}
	storetest.AwaitInfo(t, c, "tracking_total_keys", 2)
}

func TestMonitorShowsCommandsQuotedAndWithoutPasswords(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		monitor := another(t, c)
		monitor.Expect(ok, "MONITOR")
		c.Do("SET", "a\"b", "\n\xff")
		c.Do("AUTH", "default", "secret")
		c.SendRaw("MULTI\r\nGET k\r\nEXEC\r\n")
		prefix := regexp.MustCompile(`^\d+\.\d{6} \[0 ` + c.LocalAddr().String() + `\] `)
		for _, want := range []string{`"SET" "a\"b" "\n\xff"`, `"AUTH" "(redacted)" "(redacted)"`, `"MULTI"`, `"GET" "k"`, `"EXEC"`} {
			if line := monitor.Receive().String(); prefix.ReplaceAllString(line, "") != want {
				t.Errorf("got %s, want %s", line, want)
			}
		}
	})
}

func TestTheSlowLogKeepsTheLatestCommandsAbridged(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "0", "slowlog-max-len", "2")
		c.Do(append([]string{"RPUSH", "k"}, strings.Split(strings.Repeat("x", 40), "")...)...)
		c.Do("ECHO", strings.Repeat("y", 130))
		entries := c.Do("SLOWLOG", "GET").Elements
		if len(entries) != 2 || string(entries[0].Elements[3].Raw) != storetest.Array("ECHO", strings.Repeat("y", 128)+"... (2 more bytes)") ||
			entries[1].Elements[3].Elements[31].String() != "... (11 more arguments)" {
			t.Errorf("got %v", entries)
		}
	})
}
