package router_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"keyway/router"
)

// forHashedPools checks a property of pools of random sizes and weights. grain is the share
// by which a shard may miss its due, because partitions are indivisible.
func forHashedPools(t *testing.T, check func(p *router.Placement, random *rand.Rand, grain float64)) {
	for _, strategy := range []router.Strategy{router.Slot, router.Modulo, router.Jump, router.Ketama, router.Modula} {
		for seed := range uint64(12) {
			random := rand.New(rand.NewPCG(seed, 2))
			spec := router.Spec{Strategy: strategy, Shards: shards(2 + random.IntN(20))}
			for i := range spec.Shards {
				spec.Shards[i].Weight = 1 + random.IntN(1+int(seed%4))
			}
			p := mustNew(t, spec)
			grain := 1 / float64(p.Partitions())
			switch strategy {
			case router.Ketama:
				p, grain = must(p.Rebalance(nil)), 0.03/float64(len(spec.Shards))
			case router.Modula:
				grain = 1 / float64(16*(len(spec.Shards)-1))
			}
			if check(p, random, grain); t.Failed() {
				t.Fatalf("seed %d: %+v", seed, spec)
			}
		}
	}
}

func expectEven(t *testing.T, plan *router.Plan, to *router.Placement, grain float64) {
	t.Helper()
	weights, total := map[string]float64{}, 0.0
	for _, shard := range to.Spec().Shards {
		weights[shard.Name] = float64(shard.Weight)
		total += float64(shard.Weight)
	}
	for _, share := range plan.Shares {
		if due := weights[share.Shard] / total; math.Abs(share.After-due) > grain {
			t.Errorf("%+v, and its due is %.5f within %.5f", share, due, grain)
		}
	}
}

// leastToMove is what any way of getting to the plan's shares has to move.
func leastToMove(plan *router.Plan) (least float64) {
	for _, share := range plan.Shares {
		least += max(0, share.After-share.Before)
	}
	return least
}

func TestANewShardTakesItsShareAndNothingElseMoves(t *testing.T) {
	forHashedPools(t, func(from *router.Placement, random *rand.Rand, grain float64) {
		to := must(from.AddShard(router.Shard{Name: "new", Weight: 1 + random.IntN(3)}))
		plan := router.Compare(from, to, nil)
		expectEven(t, plan, to, grain)
		for _, source := range plan.Sources() {
			if targets := plan.Targets(source); !slices.Equal(targets, []string{"new"}) {
				t.Errorf("%s gives to %q", source, targets)
			}
		}
	})
}

func TestOnlyARemovedShardsKeysMove(t *testing.T) {
	forHashedPools(t, func(from *router.Placement, random *rand.Rand, grain float64) {
		name := from.Shards()[random.IntN(len(from.Shards()))]
		to := must(from.RemoveShard(name))
		plan := router.Compare(from, to, nil)
		expectEven(t, plan, to, grain)
		if !slices.Equal(plan.Sources(), []string{name}) || slices.Contains(to.Shards(), name) {
			t.Errorf("removing %s takes from %q and leaves %q", name, plan.Sources(), to.Shards())
		}
	})
}

func TestRebalancingEvensLoadsOutWithTheLeastMovedAndThenRests(t *testing.T) {
	forHashedPools(t, func(from *router.Placement, random *rand.Rand, _ float64) {
		if from.Strategy() == router.Modula {
			return // It has too few partitions until a shard is added.
		}
		loads := randomLoads(random, from.Partitions())
		to := must(from.Rebalance(loads))
		plan := router.Compare(from, to, loads)
		expectEven(t, plan, to, 0.05/float64(len(to.Shards())))
		if least := leastToMove(plan); plan.Moved > least+0.005 {
			t.Errorf("%.4f moves where %.4f would do", plan.Moved, least)
		}
		if again := router.Compare(to, must(to.Rebalance(loads)), loads); again.Moved > 0.002 {
			t.Errorf("a second run moves %.4f", again.Moved)
		}
	})
}

func TestRebalancingByCountIsExact(t *testing.T) {
	forHashedPools(t, func(p *router.Placement, random *rand.Rand, grain float64) {
		if p.Spec().Partitions == 0 {
			return
		}
		from := must(p.Rebalance(randomLoads(random, p.Partitions())))
		to := must(from.Rebalance(nil))
		plan := router.Compare(from, to, nil)
		expectEven(t, plan, to, grain)
		if least := leastToMove(plan); plan.Moved > least+grain/2 {
			t.Errorf("%.5f moves where %.5f would do", plan.Moved, least)
		}
		if sources := router.Compare(to, must(to.Rebalance(nil)), nil).Sources(); sources != nil {
			t.Errorf("a second run takes from %q", sources)
		}
	})
}

func TestAPartitionHeavierThanAShareStaysAndIsLeftAlone(t *testing.T) {
	from := mustNew(t, router.Spec{Strategy: router.Jump, Partitions: 9, Shards: shards(3)})
	to := must(from.Rebalance([]float64{100, 1, 1, 1, 1, 1, 1, 1, 1}))
	if counts := to.PartitionCounts(); !slices.Equal(counts, []int{1, 4, 4}) {
		t.Errorf("the shards own %v partitions", counts)
	}
}

func TestTwemproxysStrategiesGrowFarBeyondTheirFirstPartitions(t *testing.T) {
	for _, spec := range []router.Spec{{Strategy: router.Ketama}, {Strategy: router.Ketama, Hash: router.CRC32}, {Strategy: router.Modula}} {
		spec.Shards = shards(1)
		first := mustNew(t, spec)
		p := first
		for i := range 99 {
			p = must(p.AddShard(router.Shard{Name: fmt.Sprint("s", i)}))
		}
		expectEven(t, router.Compare(first, p, nil), p, 0.1/100)
	}
}

func TestChangingThePartitionCountMovesLittle(t *testing.T) {
	for _, c := range []struct {
		strategy   router.Strategy
		partitions int
		want       float64
	}{
		{router.Modulo, 4096, 0},
		{router.Jump, 1280, 0.2 * 0.75}, // A fifth go to new partitions, one in four on the same shard.
	} {
		from := mustNew(t, router.Spec{Strategy: c.strategy, Shards: shards(4)})
		spec := from.SpecFor(c.strategy)
		spec.Partitions = c.partitions
		to := must(from.Reshard(spec))
		plan := router.Compare(from, to, nil)
		if expectEven(t, plan, to, 1e-9); math.Abs(plan.Moved-c.want) > 1e-9 {
			t.Errorf("%s: %v moves, want %v", c.strategy, plan.Moved, c.want)
		}
	}
}

func TestReshardingToKetamaRestoresTwemproxysRing(t *testing.T) {
	grown := must(mustNew(t, router.Spec{Strategy: router.Ketama, Shards: shards(3)}).AddShard(router.Shard{Name: "d"}))
	twemproxy := mustNew(t, router.Spec{Strategy: router.Ketama, Twemproxy: true, HashTag: "{}", Shards: shards(4)})
	if plan := router.Compare(must(grown.Reshard(grown.SpecFor(router.Ketama))), twemproxy, nil); plan.Sources() != nil {
		t.Errorf("%v of the keys are elsewhere", plan.Moved)
	}
}

func TestRangesSplitAndMerge(t *testing.T) {
	split := must(mustNew(t, everyKind()["range id"]).Split("05000", "d"))
	expectShards(t, split, map[string]string{"u4999": "b", "u5000": "d", "u9999": "d", "u10000": "c"})
	expectShards(t, must(split.Split("900", "a")), map[string]string{"u900": "a", "u4999": "a", "u5000": "d"})
	merged := must(split.Merge("10000"))
	expectShards(t, merged, map[string]string{"u4999": "b", "u10000": "d"})
	if plan := router.Compare(split, merged, nil); !slices.Equal(plan.Sources(), []string{"c"}) || !slices.Equal(plan.Targets("c"), []string{"d"}) {
		t.Errorf("%q give, and c gives to %q", plan.Sources(), plan.Targets("c"))
	}
}

func TestAnImpossibleChangeSaysWhy(t *testing.T) {
	of := func(kind string) *router.Placement { return mustNew(t, everyKind()[kind]) }
	failure := func(_ *router.Placement, err error) error { return err }
	full := mustNew(t, router.Spec{Strategy: router.Jump, Partitions: 1, Shards: shards(1)})
	for want, err := range map[string]error{
		"already a shard":    failure(of("slot").AddShard(router.Shard{Name: "a"})),
		"needs a name":       failure(of("slot").AddShard(router.Shard{})),
		"more partitions":    failure(full.AddShard(router.Shard{Name: "b"})),
		"keyway adopt":       failure(of("modula").AddShard(router.Shard{Name: "e"})),
		"last shard":         failure(full.RemoveShard("a")),
		`no shard "z"`:       failure(of("slot").RemoveShard("z")),
		`"session:" pins`:    failure(of("routes").RemoveShard("a")),
		"1 loads for 16384":  failure(of("slot").Rebalance([]float64{1})),
		"load of NaN":        failure(full.Rebalance([]float64{math.NaN()})),
		"change pools":       failure(of("routes").Reshard(everyKind()["slot"])),
		"only ranges":        failure(of("slot").Split("m", "a")),
		"not a whole number": failure(of("range id").Split("m", "a")),
		`starts at "m"`:      failure(of("range").Merge("n")),
		"is the first":       failure(of("range").Merge("")),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func thousandShards(b *testing.B, strategy router.Strategy) *router.Placement {
	spec := router.Spec{Strategy: strategy}
	for i := range 1000 {
		spec.Shards = append(spec.Shards, router.Shard{Name: fmt.Sprintf("shard-%04d", i)})
		if strategy == router.Range {
			spec.Ranges = append(spec.Ranges, router.Interval{From: fmt.Sprint(i * 1e6), Shard: spec.Shards[i].Name})
		}
	}
	if spec.NumericID = strategy == router.Range; strategy == router.Modulo || strategy == router.Jump {
		spec.Partitions = 1 << 16
	}
	return mustNew(b, spec)
}

// BenchmarkPlan times a change and its comparison at 1,000 shards, and reports the size of
// the resulting placement as JSON.
func BenchmarkPlan(b *testing.B) {
	for _, strategy := range []router.Strategy{router.Slot, router.Modulo, router.Jump, router.Ketama, router.Range} {
		from := thousandShards(b, strategy)
		loads := randomLoads(rand.New(rand.NewPCG(1, 1)), from.Partitions())
		other := from.SpecFor(router.Slot)
		if strategy == router.Slot {
			other = from.SpecFor(router.Ketama)
		}
		run := func(name string, change func() (*router.Placement, error)) {
			b.Run(strategy.String()+"/"+name, func(b *testing.B) {
				var to *router.Placement
				for b.Loop() {
					to = must(change())
					router.Compare(from, to, nil)
				}
				stored, err := json.Marshal(to)
				if err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(float64(len(stored)), "JSON-bytes")
			})
		}
		run("add", func() (*router.Placement, error) { return from.AddShard(router.Shard{Name: "new"}) })
		run("remove", func() (*router.Placement, error) { return from.RemoveShard("shard-0500") })
		run("rebalance", func() (*router.Placement, error) { return from.Rebalance(loads) })
		run("reshard", func() (*router.Placement, error) { return from.Reshard(other) })
	}
}
