package control_test

import (
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func TestANewShardHasWhatConfigSetHasSetBeforeItsFirstKey(t *testing.T) {
	t.Parallel()
	n, added := start(t, poolOf(storetest.Start(t))), storetest.Start(t)
	c, direct := testkit.Dial(t, n.address), testkit.Dial(t, added)
	storetest.MustDo(t, c, "CONFIG SET notify-keyspace-events Eg", "MSET a 1 b 1 c 1 d 1 e 1 f 1 g 1 h 1")
	direct.Do("MONITOR")
	n.expectEnd(n.addShard("b", added), "")

	for seen := ""; !strings.Contains(seen, `"notify-keyspace-events" "Eg"`); {
		if seen = direct.Receive().String(); strings.Contains(seen, `"RESTORE"`) {
			t.Fatalf("%s came first", seen)
		}
	}
}
