package test

import (
	"fmt"
	"testing"

	"keyway/internal/testkit"
)

func settingOf(c *testkit.Conn, name string) string {
	return c.Do("CONFIG", "GET", name).At(1).String()
}

func awaitSetting(t *testing.T, address, name, want string) {
	t.Helper()
	c := testkit.Dial(t, address)
	defer c.Close()
	testkit.Eventually(t, address+" has "+name+" "+want, func() bool { return settingOf(c, name) == want })
}

func TestConfigSetHoldsForAnAddedShardAndAfterARestart(t *testing.T) {
	t.Parallel()
	const pool, count = "embedded: 2", 30
	k := startKeyway(t, pool)
	c := k.dial()
	c.Expect(ok, "CONFIG", "SET", "notify-keyspace-events", "Egx", "hash-max-listpack-entries", "0", "slowlog-max-len", "7")
	for i := range count {
		c.Expect(":1\r\n", "HSET", fmt.Sprint("hash:", i), "f", "v")
	}
	expectEveryEvent := func() {
		t.Helper()
		c, subscriber := k.dial(), k.dial()
		subscriber.Do("SUBSCRIBE", "__keyevent@0__:expired")
		for i := range count {
			c.Expect(ok, "SET", fmt.Sprint("brief:", i), "v", "PX", "1")
		}
		for range count {
			expectIn(t, subscriber.Receive().At(2).String(), "brief:")
		}
	}
	k.operate("shard", "add", "third")
	expectEveryEvent()
	for i := range count {
		c.Expect(bulk("hashtable"), "OBJECT", "ENCODING", fmt.Sprint("hash:", i))
	}

	k.restart(pool)
	expectEqual(t, settingOf(k.dial(), "slowlog-max-len"), "7")
	expectIn(t, k.operate("status"), `CONFIG SET has set notify-keyspace-events to "Egx"`)
	expectEveryEvent()
}

func TestConfigSetReachesReplicasAlsoAfterTheirRestart(t *testing.T) {
	t.Parallel()
	primary := startQuickRedis(t)
	replica := startQuickRedis(t, "--replicaof", "127.0.0.1", portOf(primary.Addr))
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q, replicas: [%q]}]", primary.Addr, replica.Addr))
	k.dial().Expect(ok, "CONFIG", "SET", "maxmemory-policy", "volatile-ttl")
	awaitSetting(t, replica.Addr, "maxmemory-policy", "volatile-ttl")
	replica.Restart(t)
	awaitSetting(t, replica.Addr, "maxmemory-policy", "volatile-ttl")
}

func TestConfigSetHoldsForARestartedServerOfATwemproxyFile(t *testing.T) {
	t.Parallel()
	server, k := startQuickRedis(t), newKeyway(t)
	k.launch(k.command("--config", k.write("nutcracker.yml", fmt.Sprintf("alpha: {listen: %q, redis: true, servers: ['%s:1']}", k.address, server.Addr))))
	k.dial().Expect(ok, "CONFIG", "SET", "lfu-log-factor", "3")
	server.Restart(t)
	awaitSetting(t, server.Addr, "lfu-log-factor", "3")
}

func TestConfigSetHoldsForAFleetAndNeedsNoEtcd(t *testing.T) {
	t.Parallel()
	shard := startQuickRedis(t)
	f := startFleet(t, 2, shardsOn(shard))
	first, second := f.proxies[0], f.proxies[1]
	c := second.dial()
	c.Expect(ok, "CONFIG", "SET", "slowlog-max-len", "7", "lfu-log-factor", "3")
	awaitSetting(t, first.address, "slowlog-max-len", "7")

	f.etcd.Kill()
	c.Expect(ok, "CONFIG", "SET", "slowlog-max-len", "8", "lfu-log-factor", "4")
	expectEqual(t, settingOf(c, "lfu-log-factor"), "4")
	f.etcd.Start(t)
	awaitSetting(t, first.address, "slowlog-max-len", "8")
	second.Kill()
	shard.Restart(t)
	awaitSetting(t, shard.Addr, "lfu-log-factor", "4")
}

func TestConfigSetIsStoredOnceTheLastOldProxyHasGone(t *testing.T) {
	t.Parallel()
	k, client := startBesideOldProxy(t)
	c := k.dial()
	c.Expect(ok, "CONFIG", "SET", "lfu-log-factor", "3")
	expectEqual(t, settingOf(c, "lfu-log-factor"), "3")
	if stored := k.record(); stored.Version != 3 || stored.Switches.Tuning != nil {
		t.Errorf("beside an old proxy, the record has version %d and %+v", stored.Version, stored.Switches)
	}
	must(t, errorOf(client.Delete(patiently(t), oldProxy)))
	testkit.Eventually(t, "the setting is stored", func() bool { return k.record().Switches.Tuning["lfu-log-factor"].Value == "3" })
}
