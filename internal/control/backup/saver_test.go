package backup

import (
	"testing"

	"keyway/hotkey"
	"keyway/internal/control/state"
	"keyway/internal/redis/rdb"
	"keyway/internal/shard/fence"
	"keyway/router"
)

func placeOnTwo(t *testing.T, routes ...router.Route) *router.Placement {
	placement, err := router.New(router.Spec{Shards: []router.Shard{{Name: "a", Weight: 1}, {Name: "b", Weight: 1}}, Routes: routes})
	if err != nil {
		t.Fatal(err)
	}
	return placement
}

func TestAMovesLeftoversAndHotCopiesAreNotSavedAsMisplaced(t *testing.T) {
	t.Parallel()
	own, theirs := router.Route{Prefix: "own", Shard: "a"}, router.Route{Prefix: "theirs", Shard: "b"}
	record := state.Record{
		Strays:    []string{"a"},
		Former:    placeOnTwo(t, own, theirs, router.Route{Prefix: "moved", Shard: "a"}),
		Placement: placeOnTwo(t, own, theirs, router.Route{Prefix: "moved", Shard: "b"}),
	}
	s := &saver{pool: &Pool{Placement: record.Placement}, scope: withMisplaced, isLeftover: record.Leftovers("a")}
	for key, want := range map[string]*output{"own": &s.owned, "theirs": &s.misplaced, "moved": nil, fence.LedgerKey: nil, hotkey.CopyName("theirs", "proxy", 1, 0): nil} {
		if s.outputFor(&rdb.Record{Key: rdb.NewKey([]byte(key))}) != want {
			t.Errorf("%q goes to the wrong file", key)
		}
	}
}
