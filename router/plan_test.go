package router_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/router"
)

// must unwraps a change that the test knows to be valid.
func must(placement *router.Placement, err error) *router.Placement {
	if err != nil {
		panic(err)
	}
	return placement
}

// nativeKinds is everyKind without twemproxy's rules, with a hash that spreads keys evenly.
func nativeKinds() (specs []router.Spec) {
	for _, kind := range []string{"slot", "routes", "modulo", "modulo id", "jump", "ketama", "modula", "range", "range id"} {
		spec := everyKind()[kind]
		if spec.Twemproxy = false; spec.Strategy == router.Ketama || spec.Strategy == router.Modula {
			spec.Hash = router.XXHash
		}
		specs = append(specs, spec)
	}
	return specs
}

func randomChange(random *rand.Rand, p *router.Placement) (*router.Placement, error) {
	names, spec := p.Shards(), p.Spec()
	someShard, bound := names[random.IntN(len(names))], strconv.Itoa(random.IntN(2000))
	switch random.IntN(9) {
	case 0, 1:
		return p.AddShard(router.Shard{Name: fmt.Sprint("s", p.Epoch()), Weight: random.IntN(3)})
	case 2:
		return p.RemoveShard(someShard)
	case 3:
		return p.Rebalance(randomLoads(random, p.Partitions()))
	case 4:
		return p.Split(bound, someShard)
	case 5:
		if len(spec.Ranges) > 0 {
			bound = spec.Ranges[random.IntN(len(spec.Ranges))].From
		}
		return p.Merge(bound)
	case 6:
		spec.Partitions = []int{2 * spec.Partitions, spec.Partitions / 2, 1 + random.IntN(2000)}[random.IntN(3)]
	case 7:
		spec.Routes = append(spec.Routes, router.Route{Prefix: "1" + bound[:1], Shard: someShard})[random.IntN(2):]
	default:
		routes := spec.Routes
		spec = nativeKinds()[random.IntN(len(nativeKinds()))]
		spec.Routes, spec.HashTag = routes, []string{"", "", "$$", router.NoHashTag}[random.IntN(4)]
	}
	return p.Reshard(spec)
}

func randomLoads(random *rand.Rand, count int) []float64 {
	loads := make([]float64, count)
	for i := range loads {
		loads[i] = random.ExpFloat64() * float64(1+3*i/count)
	}
	return loads
}

// forRandomChanges checks each step of random histories that start from every kind of pool.
func forRandomChanges(t *testing.T, check func(from, to *router.Placement, plan *router.Plan)) {
	for kind, spec := range nativeKinds() {
		random, from := rand.New(rand.NewPCG(uint64(kind), 1)), mustNew(t, spec)
		for from.Epoch() < 20 {
			to, err := randomChange(random, from)
			if err != nil {
				continue
			}
			if check(from, to, router.Compare(from, to, nil)); t.Failed() || to.Epoch() != from.Epoch()+1 {
				t.Fatalf("kind %d, epoch %d to %d:\n%+v\n%+v", kind, from.Epoch(), to.Epoch(), from.Spec(), to.Spec())
			}
			from = to
		}
	}
}

func TestAPlanForeseesEveryKeyThatMoves(t *testing.T) {
	keys := append(sampleKeys(300), "session:1", "queue:1")
	for id := 0; id < 2000; id += 3 {
		keys = append(keys, strconv.Itoa(id))
	}
	forRandomChanges(t, func(from, to *router.Placement, plan *router.Plan) {
		for _, text := range keys {
			key := []byte(text)
			source, target := from.Locate(key).Shard, to.Locate(key).Shard
			if moves := source != target; plan.Moves(key) != moves || moves && !slices.Contains(plan.Targets(source), target) {
				t.Errorf("%q goes from %s to %s, but Moves is %t and the targets are %q", key, source, target, plan.Moves(key), plan.Targets(source))
				return
			}
		}
	})
}

func TestAPlansFiguresMatchWhatKeysDo(t *testing.T) {
	const keyCount, tolerance = 4000, 0.035 // Over four standard deviations.
	random := rand.New(rand.NewPCG(1, 1))
	forRandomChanges(t, func(from, to *router.Placement, plan *router.Plan) {
		if plan.Estimated {
			return
		}
		moved, before, after := 0.0, map[string]float64{}, map[string]float64{}
		for range keyCount {
			key := strconv.AppendUint([]byte("k"), random.Uint64(), 10)
			before[from.Locate(key).Shard] += 1.0 / keyCount
			after[to.Locate(key).Shard] += 1.0 / keyCount
			if plan.Moves(key) {
				moved += 1.0 / keyCount
			}
		}
		if math.Abs(moved-plan.Moved) > tolerance {
			t.Errorf("%.3f of the keys moved, and the plan says %.3f", moved, plan.Moved)
		}
		for _, share := range plan.Shares {
			if math.Abs(before[share.Shard]-share.Before) > tolerance || math.Abs(after[share.Shard]-share.After) > tolerance {
				t.Errorf("keys went from %.3f to %.3f, and the plan says %+v", before[share.Shard], after[share.Shard], share)
			}
		}
	})
}

func TestAPlanWarnsWheneverKeysAreParted(t *testing.T) {
	keys := []string{"{1}a", "{1}b", "$1$a", "$1$b", "a1", "b1", "session:a", "session:b", "11{x}", "12{x}", "11y", "13{x}", "z{x}"}
	forRandomChanges(t, func(from, to *router.Placement, plan *router.Plan) {
		for _, a := range keys {
			for _, b := range keys {
				if from.Together([]byte(a), []byte(b)) && !to.Together([]byte(a), []byte(b)) && len(plan.Warnings) == 0 {
					t.Errorf("%q and %q are parted without a warning", a, b)
				}
			}
		}
	})
}

func TestAChangedPlacementSurvivesJSON(t *testing.T) {
	forRandomChanges(t, func(from, to *router.Placement, _ *router.Plan) {
		if !reflect.DeepEqual(roundTrip(t, to), to) || !reflect.DeepEqual(roundTrip(t, from), from) {
			t.Error("the placement changed")
		}
	})
}

func TestWarningsNameTheirCause(t *testing.T) {
	two := shards(2)
	for want, specs := range map[string][2]router.Spec{
		"":                  {{Shards: two}, {Strategy: router.Modulo, NumericID: true, Shards: shards(3)}},
		"with one shard":    {{Shards: shards(1)}, {Shards: two}},
		"hash tag changes":  {{Shards: two}, {HashTag: "<>", Shards: two}},
		"same numeric id":   {{Strategy: router.Modulo, NumericID: true, Shards: two}, {Shards: two}},
		"twemproxy's rules": {{Strategy: router.Ketama, Twemproxy: true, Shards: two}, {Strategy: router.Ketama, Shards: two}},
		`route for "q"`:     {{Shards: two, Routes: []router.Route{{Prefix: "q", Shard: "a"}}}, {Shards: two}},
		"change pools":      {{Shards: two, Routes: []router.Route{{Prefix: "q", Pool: "p"}}}, {Shards: two}},
		"split a range":     {{Shards: two}, {Strategy: router.Range, Shards: two, Ranges: []router.Interval{{Shard: "a"}}}},
	} {
		warnings := router.Compare(mustNew(t, specs[0]), mustNew(t, specs[1]), nil).Warnings
		if len(warnings) != min(len(want), 1) || !strings.Contains(strings.Join(warnings, ""), want) {
			t.Errorf("got %q, want %q", warnings, want)
		}
	}
}

func TestNothingMovesBetweenEqualPlacements(t *testing.T) {
	for kind, spec := range everyKind() {
		if plan := router.Compare(mustNew(t, spec), mustNew(t, spec), nil); plan.Moved != 0 || plan.Sources() != nil {
			t.Errorf("%s: %v moves from %q", kind, plan.Moved, plan.Sources())
		}
	}
}

func TestMovesDoesNotAllocate(t *testing.T) {
	key := []byte("user:{42}:cart")
	for _, spec := range nativeKinds() {
		plan := router.Compare(mustNew(t, spec), mustNew(t, router.Spec{Shards: shards(5)}), nil)
		if allocations := testing.AllocsPerRun(10, func() { plan.Moves(key) }); allocations > 0 {
			t.Errorf("%s: %v allocations", spec.Strategy, allocations)
		}
	}
}
