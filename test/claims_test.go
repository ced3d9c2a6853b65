package test

import (
	"fmt"
	"testing"

	"keyway/internal/testkit"
)

// These two keys are on different shards of a pool of two, or four.
const leftKey, rightKey = "b", "a"

// transfer returns EXEC's reply for a transaction across shards.
func transfer(c *testkit.Conn) string {
	c.Expect(ok, "MULTI")
	c.Expect("+QUEUED\r\n", "DECR", leftKey)
	c.Expect("+QUEUED\r\n", "INCR", rightKey)
	return string(c.Do("EXEC").Raw)
}

// expectTransfer checks the reply of the count-th transfer.
func (k *keyway) expectTransfer(count int) {
	k.t.Helper()
	expectEqual(k.t, transfer(k.dial()), fmt.Sprintf("*2\r\n:-%d\r\n:%[1]d\r\n", count))
}

func TestALoneProxyRunsATransactionAcrossShardsAsSoonAsItListens(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 2, func(t *testing.T, shards string) {
		k := startKeyway(t, shards)
		k.expectTransfer(1)
		expectEqual(t, k.pool().Shards[0].Keys, 1)
	})
}

func TestEachProxyOfAFleetRunsATransactionAcrossShardsAsSoonAsItListens(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 0, setting)
	config := fmt.Sprintf("etcd: [%q]\npools: [{%s}]", f.etcd.Addr, setting)
	first, second := newKeyway(t), newKeyway(t)
	first.start("--config", first.write("keyway.yaml", config))
	first.expectTransfer(1)
	second.start("--config", second.write("keyway.yaml", config))
	second.expectTransfer(2)
	first.expectTransfer(3)
}
