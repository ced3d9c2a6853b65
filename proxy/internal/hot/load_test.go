package hot_test

import (
	"slices"
	"testing"
	"time"

	"keyway/hotkey"
	"keyway/internal/load"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestTheLoadToBalanceLeavesOutRelievedKeys(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithHotKeys(OnlyPinned(hotkey.Split)))
	c, star, plain := f.Dial(), f.KeyOn(0, "star"), f.KeyOn(1, "plain")
	f.Pin(star)
	c.Expect(OK, "MSET", star, "v", plain, "v")
	f.AwaitRelief(c, Bulk("v"), "GET", star)
	pace := time.Tick(10 * time.Millisecond)
	testkit.Eventually(t, "only the plain key counts", func() bool {
		<-pace
		c.Expect(Bulk("v"), "GET", star)
		c.Expect(Bulk("v"), "GET", plain)
		report, err := f.Server.Load(PoolName, false)
		if err != nil {
			t.Fatal(err)
		}
		shards := report.Periods[load.Periods-1].Shards
		return shards[1] > 10 && shards[0] < shards[1]/10
	})
	if heat := f.Server.PartitionLoad(PoolName); len(slices.DeleteFunc(heat, func(rate float64) bool { return rate < 5 })) != 2 {
		t.Error("the console's heat should count both keys")
	}
}
