package test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func TestAPlainClientCountsOnWhileRedisCliReshardsACluster(t *testing.T) {
	t.Parallel()
	nodes := testkit.StartCluster(t, 2).Nodes
	k := startKeyway(t, fmt.Sprintf("cluster: [%q], timeout: %v", nodes[1].Addr, testkit.Patience))

	// redis-cli moves a node's lowest slots.
	const movedSlots = 100
	var keys []string
	for n := 0; len(keys) < 30; n++ {
		if key := strconv.Itoa(n); nodes[0].Conn.Do("CLUSTER", "KEYSLOT", key).Int < movedSlots {
			keys = append(keys, key)
		}
	}
	c, rounds := k.dial(), 0
	count := func() {
		rounds++
		var pipeline []byte
		for _, key := range keys {
			pipeline = resp.AppendCommand(pipeline, "INCR", key)
		}
		c.SendRaw(string(resp.AppendCommand(pipeline, append([]string{"EXISTS"}, keys...)...)))
		for range keys {
			c.ExpectReplies(fmt.Sprintf(":%d\r\n", rounds))
		}
		c.ExpectReplies(fmt.Sprintf(":%d\r\n", len(keys)))
	}
	count()
	reshard := testkit.Start(t, exec.Command(testkit.Program(t, "redis-cli"), "--cluster", "reshard", nodes[0].Addr,
		"--cluster-from", nodes[0].ID, "--cluster-to", nodes[1].ID, "--cluster-slots", strconv.Itoa(movedSlots), "--cluster-yes"))
	for !reshard.Exited() {
		count()
	}
	count()
	nodes[1].Conn.Expect(fmt.Sprintf(":%d\r\n", len(keys)), "DBSIZE")

	testkit.Eventually(t, "status shows the slots that have moved", func() bool {
		first := k.status().Pools[0].Shards[0]
		return first.Address == nodes[1].Addr && first.Partitions == 8192+movedSlots
	})
	expectIn(t, k.operate("locate", keys[0]), nodes[1].Addr)
	c.Expect(ok, "CONFIG", "SET", "lfu-log-factor", "3")
	expectEqual(t, settingOf(nodes[0].Conn, "lfu-log-factor"), "3")
	expectIn(t, k.operate("status"), "CONFIG SET has set lfu-log-factor")
	expectRefusal(t, k.operator("rebalance"), "redis-cli --cluster")
	if _, err := os.Stat(filepath.Join(k.dir, "keyway-data", "state", "main.json")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the pool has stored state: %v", err)
	}
}

func TestKeywayDoesNotStartOverASeedThatIsNoCluster(t *testing.T) {
	t.Parallel()
	k, seed := newKeyway(t), testkit.StartRedis(t).Addr
	expectRefusal(t, k.serveCommand(k.poolFlags(fmt.Sprintf("cluster: [%q]", seed))...), seed, "cluster support disabled")
}
