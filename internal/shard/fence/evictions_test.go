package fence_test

import (
	"errors"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
)

func inspect(t *testing.T, c *testkit.Conn) fence.Marks {
	t.Helper()
	marks, err := fence.Inspect(c.Client)
	must(t, err)
	return marks
}

func TestAServerRemembersItsLatestEvictions(t *testing.T) {
	overStockServers(t, func(t *testing.T, c *testkit.Conn) {
		const kept = 64
		name := func(n uint64) string { return fence.ClaimantName("proxy", n) }
		c.Expect("+OK\r\n", "CONFIG", "SET", "maxmemory", "1")
		for n := range uint64(kept) {
			must(t, fence.Evict(c.Client, name(n)))
			must(t, fence.Evict(c.Client, name(0))) // A repetition takes no room.
		}
		marks := inspect(t, c)
		if _, fenced := marks.Fence("main"); fenced || marks.HasOtherFence(nil) {
			t.Error("an eviction passes for a pool's fence")
		}
		if !marks.Evicts(name(0)) || marks.Evicts(name(kept)) || marks.MayHaveForgotten() {
			t.Errorf("after %d evictions it has %+v", kept, marks)
		}
		must(t, fence.Evict(c.Client, name(kept)))
		if marks = inspect(t, c); marks.Evicts(name(0)) || !marks.Evicts(name(1)) || !marks.Evicts(name(kept)) || !marks.MayHaveForgotten() {
			t.Errorf("after one more it has %+v", marks)
		}
	})
}

func TestADenialOfWhatAnEvictionNeedsIsFoundBeforehand(t *testing.T) {
	overStockServers(t, func(t *testing.T, c *testkit.Conn) {
		must(t, fence.CheckEvict(c.Client))
		c.Expect("*0\r\n", "FUNCTION", "LIST")
		for _, rule := range []string{"-function|load", "-function|delete", "-client|kill"} {
			c.Expect("+OK\r\n", "ACL", "SETUSER", "default", "+@all", rule)
			if err := fence.CheckEvict(c.Client); !resp.IsDenial(err) {
				t.Errorf("with %s the check gives %v", rule, err)
			}
		}
	})
}

func TestRecordsAreFoundOnlyForTheirOwnPool(t *testing.T) {
	overStockServers(t, func(t *testing.T, c *testkit.Conn) {
		c.Do("FUNCTION", "LOAD", "#!lua name="+fence.TransactionPrefix+"12_slot\nredis.register_function('f', function() end)")
		c.Do("SELECT", "3")
		c.Do("HSET", fence.LedgerKey, "slot", "record")
		c.Do("SELECT", "0")
		for database, want := range map[int]bool{0: false, 1: false, 3: true, 12: true} {
			if got, err := fence.HasRecords(c.Client, database); got != want || err != nil {
				t.Errorf("database %d: got %v, with error %v", database, got, err)
			}
			c.Expect(":0\r\n", "DBSIZE")
		}
	})
}

func TestALinksNameTellsItsClaimant(t *testing.T) {
	for name, want := range map[string]string{
		"keyway:p/2/17": "p/2", "keyway:p/2/17/label": "p/2", "keyway:p/17": "p", "keyway:p": "", "app/2/17": "", fence.ReaderName: "",
	} {
		if got, isLink := fence.ClaimantOf(name); isLink != (want != "") || isLink && got != want {
			t.Errorf("%s: got %q and %v, want %q", name, got, isLink, want)
		}
	}
}

func TestAFullServerThatDeniesConfigStillEvicts(t *testing.T) {
	overStockServers(t, func(t *testing.T, c *testkit.Conn) {
		c.Expect("+OK\r\n", "CONFIG", "SET", "maxmemory", "1")
		c.Expect("+OK\r\n", "ACL", "SETUSER", "default", "-config")
		must(t, fence.Evict(c.Client, "dead/1"))
		for name, want := range map[string]bool{"dead/1": true, "dead/2": false} {
			if marks, err := fence.InspectFor(c.Client, name); err != nil || marks.Evicts(name) != want {
				t.Errorf("for %s it has %+v, with error %v", name, marks, err)
			}
		}
		c.Expect("+OK\r\n", "ACL", "SETUSER", "default", "-script")
		if _, err := fence.InspectFor(c.Client, "dead/2"); err != nil || !errors.Is(fence.Evict(c.Client, "dead/2"), fence.ErrFull) {
			t.Errorf("without SCRIPT it cannot be read, or claims to evict: %v", err)
		}
	})
}
