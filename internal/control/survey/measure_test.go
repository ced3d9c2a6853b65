package survey_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/hotkey"
	"keyway/internal/control/survey"
	"keyway/internal/testkit"
)

func TestMeasuringTellsWhichKeysAreStillBig(t *testing.T) {
	t.Parallel()
	up := testkit.StartRedis(t, "--maxmemory-policy", "allkeys-lfu", "--lfu-log-factor", "0", "--lfu-decay-time", "0")
	pool, placement := poolOf(t, up.Addr, testkit.FreeAddress(t))
	c := testkit.Dial(t, up.Addr)
	c.Do("SET", "k0", "small")
	c.Do("SELECT", "3")
	c.Do("RPUSH", "k0", strings.Repeat("v", 20_000), "v")
	uses := c.Do("OBJECT", "FREQ", "k0").Int

	small, big, gone, unreachable := hotkey.ID{Name: "k0"}, hotkey.ID{Name: "k0", Database: 3}, hotkey.ID{Name: "k2"}, hotkey.ID{Name: "k1"}
	got := survey.Measure(t.Context(), pool, placement, []hotkey.ID{small, big, gone, unreachable})
	want := survey.BigKey{BigKey: hotkey.BigKey{ID: big, Bytes: int(c.Do("MEMORY", "USAGE", "k0").Int), Members: 2}, Type: "list", Shard: "a"}
	if !slices.Equal(got.Big, []survey.BigKey{want}) || !slices.Equal(got.Unmeasured, []hotkey.ID{unreachable}) {
		t.Errorf("got %+v", got)
	}
	if now := c.Do("OBJECT", "FREQ", "k0").Int; now != uses {
		t.Errorf("measuring has raised the key's count of uses from %d to %d", uses, now)
	}
}
