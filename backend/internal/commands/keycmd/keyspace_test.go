package keycmd_test

import (
	"strconv"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

const (
	ok   = "+OK\r\n"
	null = "$-1\r\n"
)

func TestKeysExpireWithoutBeingLookedAtAndGiveTheirMemoryBack(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	c.Expect(ok, "SET", "lasting", "v", "EX", "1000")
	before := storetest.InfoNumber(t, c, "used_memory")
	storetest.Pipeline(t, c, 20_000, func(n string) []string { return []string{"SET", n, "v", "PX", strconv.Itoa(1 + len(n)*20)} })
	storetest.AwaitInfo(t, c, "expired_keys", 20_000)
	c.Expect(":1\r\n", "DBSIZE")
	if after := storetest.InfoNumber(t, c, "used_memory"); after > before+256 {
		t.Errorf("used_memory went from %d to %d", before, after)
	}
}

func TestAKeyPastItsDeadlineIsGoneForEveryCommand(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	c.SendRaw("MULTI\r\nSET a v PXAT 1\r\nKEYS *\r\nSCAN 0\r\nRANDOMKEY\r\nSET a v PXAT 1\r\nGET a\r\nEXEC\r\n")
	for range 7 {
		c.Receive()
	}
	c.ExpectReplies("*6\r\n" + ok + "*0\r\n*2\r\n$1\r\n0\r\n*0\r\n" + null + ok + null)
}

func TestScanReturnsEveryLastingKeyWhileOthersComeAndGo(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	const lasting = 500
	storetest.Pipeline(t, c, lasting, func(n string) []string { return []string{"SET", "lasting:" + n, "v"} })
	seen := map[string]bool{}
	for step, cursor := 0, ""; cursor != "0"; step++ {
		storetest.Pipeline(t, c, 1000, func(n string) []string {
			return [][]string{{"SET", n, "v"}, {"DEL", n}}[step%2]
		})
		page := c.Do("SCAN", cursor, "MATCH", "lasting:*", "COUNT", "40").Elements
		cursor = page[0].String()
		for _, key := range page[1].Elements {
			seen[key.String()] = true
		}
	}
	if len(seen) != lasting {
		t.Errorf("the scan met %d of %d keys", len(seen), lasting)
	}
}

func TestEachConnectionKeepsItsDatabase(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t)
	a, b := testkit.Dial(t, address), testkit.Dial(t, address)
	a.Expect(ok, "SELECT", "15")
	a.Expect(ok, "SET", "k", "v")
	b.Expect(null, "GET", "k")
	b.Expect(ok, "SWAPDB", "0", "15")
	b.Expect("$1\r\nv\r\n", "GET", "k")
	a.Expect(null, "GET", "k")
}
