package control_test

import (
	"slices"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func TestANewShardHasWhatConfigSetHasSetBeforeItsFirstKey(t *testing.T) {
	t.Parallel()
	n, added := start(t, poolOf(storetest.Start(t))), storetest.Start(t)
	c, direct := testkit.Dial(t, n.address), testkit.Dial(t, added)
	storetest.MustDo(t, c, "CONFIG SET notify-keyspace-events EA", "MSET a 1 b 1 c 1 d 1 e 1 f 1 g 1 h 1")
	direct.Do("PSUBSCRIBE", "__keyevent@0__:*")
	n.expectEnd(n.addShard("b", added), "")

	announced := map[string]bool{}
	for message := direct.Do("PING"); message.At(0).String() == "pmessage"; message = direct.Receive() {
		announced[message.At(3).String()] = true
	}
	moved := storetest.Texts(testkit.Dial(t, added).Do("KEYS", "*"))
	if len(moved) == 0 || slices.ContainsFunc(moved, func(key string) bool { return !announced[key] }) {
		t.Errorf("the shard has got %q, and announced %v", moved, announced)
	}
}
