package control_test

import (
	"fmt"
	"strings"
	"testing"

	"keyway/internal/control/state"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func TestAReloadChangesSettingsAndPoolsUnderTrafficButNoKeysOwner(t *testing.T) {
	t.Parallel()
	a, b := storetest.Start(t), storetest.Start(t)
	n := start(t, poolOf(a, b))
	writes, client := startTraffic(n), testkit.Dial(t, n.address)
	reload := func(config string) error {
		_, err := n.plane.Reload(t.Context(), n.load(config))
		return err
	}

	otherAddress := testkit.FreeAddress(t)
	other := fmt.Sprintf("  - {name: other, listen: %s, shards: [{name: x, primary: %s}]}\n", otherAddress, storetest.Start(t))
	if err := reload(poolOf(a, b) + "    deny_commands: [strlen]\n" + other); err != nil {
		t.Fatal(err)
	}
	client.ExpectError([]string{"STRLEN", "key"}, "NOPERM")
	testkit.Dial(t, otherAddress).Expect("+OK\r\n", "SET", "key", "value")

	if err := reload(poolOf(b, a)); err == nil || !strings.Contains(err.Error(), "holds the keys of shard") {
		t.Errorf("swapping the shards' addresses: %v", err)
	}
	client.ExpectError([]string{"STRLEN", "key"}, "NOPERM")

	if err := reload(poolOf(a, b)); err != nil || len(n.plane.Pools()) != 1 {
		t.Fatalf("%d pools are left after going back: %v", len(n.plane.Pools()), err)
	}
	client.Expect(":0\r\n", "STRLEN", "key")
	writes.expectUndisturbed(n)
}

func TestAProxyWithoutItsDataFolderReadsThePlacementBackFromTheLabels(t *testing.T) {
	t.Parallel()
	config := poolOf(storetest.Start(t), storetest.Start(t))
	before := start(t, config)
	writes := startTraffic(before)
	before.await("the pool has an ID", func(view state.View) bool { return view.Identity.ID != "" })
	before.expectEnd(before.addShard("c", storetest.Start(t)), "")
	writes.expectUndisturbed(before)
	id := before.View().Identity.ID
	before.stop()

	after := start(t, config)
	after.expectShards("a", "b", "c")
	if found := after.View().Identity.ID; found != id {
		t.Errorf("the pool's ID is %q, want %q", found, id)
	}
	writes.expectLists(after)
}
