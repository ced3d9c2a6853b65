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
