package test

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/testkit"
)

func TestAReloadChangesPoolsAndDropsNoConnection(t *testing.T) {
	t.Parallel()
	primary, replica, second, moved := startStore(t), startStore(t), testkit.FreeAddress(t), testkit.FreeAddress(t)
	k := newKeyway(t)
	lone := fmt.Sprintf("shards: [{name: a, primary: '%s'}]", primary.Addr)
	configure := func(main string, others ...string) string {
		return k.write("keyway.yaml", "pools:\n- {"+strings.Join(append([]string{fmt.Sprintf("listen: '%s', %s", k.address, main)}, others...), "}\n- {")+"}")
	}
	k.launch(k.command("--admin", k.adminAddr, "--config", configure("timeout: 30s, "+lone)))
	load := startSteadyClients(t, k.address)

	unborn := fmt.Sprintf("name: extra, embedded: 3, shard_persistence: off, listen: '%s'", primary.Addr) // Its placement must not outlive it.
	extra := func(listen, more string) string {
		return fmt.Sprintf("name: extra, embedded: 1, listen: '%s'%s", listen, more)
	}
	for problem, pools := range map[string][]string{
		"pools[0].timeout": {"timeout: 5, " + lone},
		"a change of database takes `keyway upgrade`": {"database: 2, " + lone},
		"who owns keys":          {"strategy: jump, " + lone},
		"address already in use": {"max_clients: 1, " + lone, unborn},
	} {
		configure(pools[0], pools[1:]...)
		k.refuse([]string{"reload"}, "the old settings stay", problem)
		k.dial().Expect(ok, "SET", "k", "v")
	}

	both := "timeout: 20s, shards: [" + replicated(primary.Addr, replica.Addr) + "]"
	configure(both, extra(second, ""))
	expectIn(t, k.operate("reload"), "serving main, extra")
	old := testkit.Dial(t, second)
	old.Expect(ok, "SET", "k", "extra")
	k.awaitReplicas()
	load.awaitProgress()

	configure(both, extra(moved, ", max_clients: 2, hotkey: {mode: off}"))
	k.Signal(syscall.SIGHUP)
	testkit.Eventually(t, "the signal is obeyed", func() bool { return strings.Count(k.Output(), "reloaded the config") == 2 })
	old.Expect(bulk("extra"), "GET", "k")
	testkit.Dial(t, moved).Expect(bulk("extra"), "GET", "k")
	testkit.Dial(t, moved).ExpectReplies("-ERR max number of clients reached\r\n")
	expectIn(t, k.operate("hotkeys", "--pool", "extra"), "off")
	if conn, err := net.Dial("tcp", second); err == nil {
		conn.Close()
		t.Error("the old address still listens")
	}

	k.operate("limit", "set", "slow", "--rate", "1", "--pool", "extra")
	old.SendRaw(strings.Repeat("INCR n\r\n", 30))
	old.ExpectReplies(":1\r\n")
	configure(both)
	k.operate("reload")
	for count := 2; count <= 30; count++ {
		old.ExpectReplies(fmt.Sprintf(":%d\r\n", count))
	}
	old.ExpectClosed()
	k.refuse([]string{"status", "--pool", "extra"}, `no pool "extra"`)
	configure(both, extra(second, ""))
	k.operate("reload")
	testkit.Dial(t, second).Expect(bulk("extra"), "GET", "k")
	load.finish()
}
