package test

import (
	"os"
	"path/filepath"
	"testing"

	"keyway/internal/testkit"
)

func TestASyncPolicyThatAKilledProxyLeftChangedIsPutBack(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		obstacle := filepath.Join(t.TempDir(), "dump.rdb") // It keeps the move from ending.
		source := start(t, "--appendonly", "yes", "--appendfsync", "no")
		target := start(t, "--save", "3600 1", "--dir", filepath.Dir(obstacle), "--stop-writes-on-bgsave-error", "no")
		awaitLoaded(t, source)
		k, direct := newKeyway(t), testkit.Dial(t, source.Addr)
		flags := k.poolFlags(shardsOn(source))
		k.start(flags...)
		keys := fill(k.dial(), 100)
		must(t, os.Mkdir(obstacle, 0o700))
		k.operate("shard", "add", "b", target.Addr, "--detach")
		k.awaitLog("cannot write to its disk")
		k.Kill()
		direct.Expect(ok, "CONFIG", "SET", "appendfsync", "always") // As within a forced sync.

		must(t, os.Remove(obstacle))
		k.start(flags...)
		expectIn(t, k.operate("wait"), "done")
		k.expectOnly(keys)
		direct.Expect("*2\r\n"+bulk("appendfsync")+bulk("no"), "CONFIG", "GET", "appendfsync")
	})
}

func TestTheSyncDelayThatAKilledProxyLeftChangedIsPutBack(t *testing.T) {
	t.Parallel()
	shard := testkit.StartRedis(t)
	f, direct := startFleet(t, 2, shardsOn(shard)), testkit.Dial(t, shard.Addr)
	delay := func() string { return direct.Do("CONFIG", "GET", "repl-diskless-sync-delay").At(1).String() }
	defer f.addMuteMember()()
	testkit.Start(t, f.proxies[0].operator("backup", "saved", "--hold-limit", "5s"))
	testkit.Eventually(t, "the backup to change the delay", func() bool { return delay() == "0" })
	f.proxies[0].Kill()
	testkit.Eventually(t, "the other proxy to put it back", func() bool { return delay() == "5" })
}
