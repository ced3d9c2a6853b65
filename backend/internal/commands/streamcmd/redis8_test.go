package streamcmd_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"keyway/backend/internal/commands/commandtest"
	"keyway/backend/internal/commands/streamcmd"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// withPending returns a client of a stream s with the entries 1 to 4, which ann of group g has been given.
func withPending(t *testing.T) *commandtest.Client {
	c := commandtest.New(t, streamcmd.Table())
	c.Expect("XGROUP CREATE s g 4 MKSTREAM", "+OK", "XGROUP CREATE s g 4 MKSTREAM")
	c.Expect("XGROUP CREATECONSUMER s g ann", ":1", "XGROUP CREATECONSUMER s g ann")
	for _, id := range []string{"1-0", "2-0", "3-0", "4-0"} {
		c.Expect("XADD s "+id+" a 1", "$3 "+id, "XADD s "+id+" a 1")
		c.Expect("XCLAIM s g ann 0 "+id+" FORCE JUSTID", "*1 $3 "+id, delivered(id, commandtest.NowMillis, 1))
	}
	return c
}

func delivered(id string, atMillis, count int) string {
	return fmt.Sprintf("XCLAIM s g ann 0 %s TIME %d RETRYCOUNT %d FORCE JUSTID", id, atMillis, count)
}

func TestDeletingByARuleIsPassedOnInCommandsOfRedis72(t *testing.T) {
	t.Parallel()
	c := withPending(t)
	c.Expect("XDELEX s ACKED IDS 1 1", "*1 :2")
	c.Expect("XACK s g 1 3", ":2", "XACK s g 1 3")
	c.Expect("XTRIM s MAXLEN 0 ACKED", ":2", "MULTI", "XTRIM s MAXLEN = 3", "XDEL s 3-0", "EXEC")
	c.Expect("XADD s DELREF MAXLEN 2 5 a 1", "$3 5-0", "MULTI", "XADD s 5-0 a 1", "XACK s g 2-0", "XTRIM s MAXLEN = 2", "EXEC")
	c.Expect("XACKDEL s g IDS 2 4 5", "*2 :1 :-1", "MULTI", "XACK s g 4-0", "XDEL s 4-0", "EXEC")
}

func TestATrimFromAPrimaryIgnoresItsLimit(t *testing.T) {
	t.Parallel()
	c := withPending(t)
	c.IsReplaying = true
	c.Expect("XTRIM s MAXLEN = 2 LIMIT 1", ":2", "XTRIM s MAXLEN = 2")
}

func TestABlockedClaimLooksAgainWhenTheNextDeliveryFallsDue(t *testing.T) {
	t.Parallel()
	const read = "XREADGROUP GROUP g ann COUNT 1 BLOCK 0 CLAIM 500 STREAMS s >"
	c := withPending(t)
	c.Keyspace.NowMillis += 470
	if c.Expect(read, ""); c.Blocked == nil || c.Blocked.RetryAfter != 30*time.Millisecond {
		t.Fatalf("it waits for %+v", c.Blocked)
	}
	c.Keyspace.NowMillis += 30
	c.Expect(read, "*1 *2 $1 s *1 *4 $3 1-0 *2 $1 a $1 1 :500 :1", delivered("1-0", commandtest.NowMillis+500, 2))
}

func TestABlockedClaimWakesWithoutAChangeToTheStream(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t)
	c, reader := testkit.Dial(t, address), testkit.Dial(t, address)
	storetest.MustDo(t, c, "XGROUP CREATE s g 0 MKSTREAM", "XADD s 1 a 1", "XREADGROUP GROUP g ann STREAMS s >")
	reader.Send(strings.Fields("XREADGROUP GROUP g bob BLOCK 0 CLAIM 3600000 STREAMS s >")...)
	storetest.AwaitInfo(t, c, "blocked_clients", 1)
	storetest.MustDo(t, c, "XCLAIM s g ann 0 1 IDLE 3600000")
	if got := string(reader.Receive().Raw); !strings.Contains(got, "*4\r\n$3\r\n1-0\r\n") {
		t.Errorf("got %q", got)
	}
	c.Expect("*4\r\n:1\r\n$3\r\n1-0\r\n$3\r\n1-0\r\n*1\r\n"+storetest.Array("bob", "1"), "XPENDING", "s", "g")
}
