package router_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/router"
)

func TestOnlyARoutesOwnKeysMoveWhenItComesOrGoes(t *testing.T) {
	forHashedPools(t, func(p *router.Placement, _ *rand.Rand, _ float64) {
		names := p.Shards()
		first, last := names[0], names[len(names)-1]
		nested := must(p.AddRoute("q:in:", first))
		both := must(nested.AddRoute("q:", last))
		repinned, outer := must(both.AddRoute("q:", first)), must(both.RemoveRoute("q:in:"))
		none := must(outer.RemoveRoute("q:"))
		plan := router.Compare(nested, both, nil)
		for i := range 100 {
			for prefix, want := range map[string][4]string{"q:": {last, first, last}, "q:{t}": {last, first, last}, "q:in:": {first, first, last}, "q": {}} {
				key := []byte(prefix + strconv.Itoa(i))
				for step, placement := range []*router.Placement{both, repinned, outer, none} {
					if want[step] == "" {
						want[step] = p.Locate(key).Shard
					}
					if got := placement.Locate(key).Shard; got != want[step] {
						t.Fatalf("step %d has %q on %s, want %s", step, key, got, want[step])
					}
				}
				source, rerouted := nested.Locate(key).Shard, both.Locate(key).Route == "q:"
				if moves := rerouted && source != last; plan.Moves(key) != moves || plan.Affects(key) != rerouted || moves && !slices.Contains(plan.Targets(source), last) {
					t.Fatalf("the plan is wrong about %q", key)
				}
			}
		}
		if warnings := router.Compare(both, outer, nil).Warnings; strings.Contains(strings.Join(warnings, ""), "route") {
			t.Errorf("keys that a shorter route keeps together get the warnings %q", warnings)
		}
	})
}

func TestNoChangeOfRoutesTakesKeysToAnotherPool(t *testing.T) {
	two := shards(2)
	p := mustNew(t, router.Spec{Shards: two, Routes: []router.Route{{Prefix: "s:", Pool: "back"}, {Prefix: "s:own", Shard: two[0].Name}}})
	for name, change := range map[string]func() (*router.Placement, error){
		"replacing it":           func() (*router.Placement, error) { return p.AddRoute("s:", two[0].Name) },
		"pinning within it":      func() (*router.Placement, error) { return p.AddRoute("s:x", two[0].Name) },
		"removing it":            func() (*router.Placement, error) { return p.RemoveRoute("s:") },
		"removing its exception": func() (*router.Placement, error) { return p.RemoveRoute("s:own") },
	} {
		if _, err := change(); err == nil || !strings.Contains(err.Error(), `pool "back"`) {
			t.Errorf("%s: got the error %v", name, err)
		}
	}
	for _, prefix := range []string{"s", "s:own", "s:owner"} {
		if next := must(p.AddRoute(prefix, two[1].Name)); next.Locate([]byte(prefix)).Shard != two[1].Name || next.Locate([]byte("s:1")).Pool != "back" {
			t.Errorf("pinning %q gives the routes %v", prefix, next.Spec().Routes)
		}
	}
}
