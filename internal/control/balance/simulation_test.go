package balance_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"

	"keyway/internal/control/balance"
	"keyway/internal/load"
	"keyway/router"
)

const (
	shards   = 8
	keyCount = 80_000
	keyBytes = 1000
	// Each of two proxies takes so many samples a second, of a tenth of its requests.
	samplesPerSecond = 2000
	sampleWeight     = 10
	tick             = 2 * time.Second
)

// world is a pool under traffic, with real meters and the policy in mode auto.
type world struct {
	t         *testing.T
	random    *rand.Rand
	placement *router.Placement
	keys      [][]byte
	held      [shards][]int // The keys of each.
	// demand is each key's part of the requests, and cumulative its running sum.
	demand, cumulative []float64
	meters             [2]load.Meter
	history            balance.History
	// limits is by shard index.
	limits  [shards]float64
	evicts  bool
	advice  balance.Advice
	moved   int
	returns int
	// left is when each key last left each shard.
	left map[[2]int]time.Time
}

func specOf(strategy string) router.Spec {
	var spec router.Spec
	for i := range shards {
		name, first := fmt.Sprint("s", i), i*keyCount/shards
		spec.Shards = append(spec.Shards, router.Shard{Name: name})
		switch strategy {
		case "range":
			spec.Strategy, spec.Ranges = router.Range, append(spec.Ranges, router.Interval{From: string(keyName(first)), Shard: name})
			spec.Ranges[0].From = ""
		case "numeric range":
			spec.Strategy, spec.NumericID = router.Range, true
			spec.Ranges = append(spec.Ranges, router.Interval{From: fmt.Sprint(first), Shard: name})
		}
	}
	return spec
}

func keyName(number int) []byte { return fmt.Appendf(nil, "user:%06d", number) }

func newWorld(t *testing.T, spec router.Spec, seed uint64) *world {
	placement, err := router.New(spec)
	if err != nil {
		t.Fatal(err)
	}
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 1)), left: map[[2]int]time.Time{}}
	w.history.Now = time.Unix(1e9, 0)
	for i := range keyCount {
		w.keys = append(w.keys, keyName(i))
	}
	w.serve(placement)
	w.skew(nil, 0)
	return w
}

func (w *world) serve(placement *router.Placement) {
	w.placement, w.held = placement, [shards][]int{}
	for i, key := range w.keys {
		shard := placement.Shard(key)
		w.held[shard] = append(w.held[shard], i)
	}
}

func (w *world) keysOn(shard int) []int { return w.held[shard] }

// skew gives some keys a part of all requests, on top of an even spread of the rest.
func (w *world) skew(hot []int, part float64) {
	w.demand, w.cumulative = slices.Repeat([]float64{(1 - part) / keyCount}, keyCount), nil
	for _, i := range hot {
		w.demand[i] += part / float64(len(hot))
	}
	var total float64
	for _, demand := range w.demand {
		total += demand
		w.cumulative = append(w.cumulative, total)
	}
}

// overload gives a shard three times the mean, by the first part of its keys.
func (w *world) overload(shard int, part float64) {
	keys := w.keysOn(shard)
	held := float64(len(keys)) / keyCount
	w.skew(keys[:int(part*float64(len(keys)))], (3.0/shards-held)/(1-held))
}

// busiest is the true load of the busiest shard, against the mean.
func (w *world) busiest() float64 {
	var loads [shards]float64
	for i, key := range w.keys {
		loads[w.placement.Shard(key)] += w.demand[i]
	}
	return slices.Max(loads[:]) * shards
}

// leastToMove is a lower bound on the keys that must leave a shard for it to have 1.15 times the mean.
// A range can be split at any key, and a slot cannot.
func (w *world) leastToMove(shard int) (keys float64) {
	type unit struct{ keys, demand float64 }
	units, excess := make([]unit, keyCount), -1.15/shards
	for _, i := range w.keysOn(shard) {
		at := i
		if w.placement.Strategy() != router.Range {
			at = w.placement.Locate(w.keys[i]).Partition
		}
		units[at], excess = unit{units[at].keys + 1, units[at].demand + w.demand[i]}, excess+w.demand[i]
	}
	units = slices.DeleteFunc(units, func(u unit) bool { return u.keys == 0 })
	slices.SortFunc(units, func(a, b unit) int { return cmp.Compare(b.demand/b.keys, a.demand/a.keys) })
	for i := 0; excess > 0; i++ {
		keys, excess = keys+units[i].keys*min(1, excess/units[i].demand), excess-units[i].demand
	}
	return keys
}

func (w *world) run(length time.Duration) {
	for range length / tick {
		for i := range w.meters {
			meter := &w.meters[i]
			meter.Advance(w.history.Now, w.placement)
			for range samplesPerSecond * int(tick/time.Second) {
				meter.Count(w.keys[min(keyCount-1, sort.SearchFloat64s(w.cumulative, w.random.Float64()))], sampleWeight)
			}
			meter.Advance(w.history.Now.Add(tick), w.placement)
		}
		w.history.Now = w.history.Now.Add(tick)
		w.decide()
	}
}

func (w *world) report(detailed bool) (report load.Report) {
	for i := range w.meters {
		report.Add(w.meters[i].Report(detailed))
	}
	return report
}

func (w *world) memory() []balance.Memory {
	memory := make([]balance.Memory, shards)
	for i, keys := range w.held {
		used := float64(len(keys) * keyBytes)
		memory[i] = balance.Memory{UsedBytes: used, EarlierBytes: used, LimitBytes: w.limits[i], Evicts: w.evicts}
	}
	return memory
}

func (w *world) decide() {
	if w.history.Delay() != "" {
		return
	}
	pool := balance.Pool{Placement: w.placement, Load: w.report(false), Memory: w.memory(), History: w.history}
	givers := pool.Givers()
	var sizes []load.Key
	for _, giver := range givers.All() {
		pool.Load = w.report(true)
		for _, i := range w.keysOn(giver) {
			if w.random.IntN(2) == 0 {
				sizes = append(sizes, load.Key{Name: w.keys[i], Amount: 2 * keyBytes})
			}
		}
	}
	var err error
	if w.advice, err = pool.Advise(givers, sizes); err != nil {
		w.t.Fatal(err)
	}
	if w.advice.Plan != nil {
		w.move(w.advice.Plan.To)
	}
}

func (w *world) move(to *router.Placement) {
	now := w.history.Now
	if to.Epoch() != w.placement.Epoch()+1 {
		w.t.Fatalf("epoch %d follows %d", to.Epoch(), w.placement.Epoch())
	}
	for i, key := range w.keys {
		if source, target := w.placement.Shard(key), to.Shard(key); source != target {
			if now.Sub(w.left[[2]int{i, target}]) < balance.Horizon {
				w.returns++
			}
			w.moved, w.left[[2]int{i, source}] = w.moved+1, now
		}
	}
	h := &w.history
	h.Moves, h.Former, h.JobEnded = append(h.Moves, now), append(h.Former, w.placement), now
	w.serve(to)
}

func eachStrategy(t *testing.T, test func(*testing.T, router.Spec)) {
	for _, strategy := range []string{"slot", "range", "numeric range"} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			test(t, specOf(strategy))
		})
	}
}

func TestASkewThatShiftsTwiceIsEvenedWithinAMinuteByLittleMovement(t *testing.T) {
	eachStrategy(t, func(t *testing.T, spec router.Spec) {
		for seed, part := range []float64{1, 0.5, 0.1, 0.02} {
			w := newWorld(t, spec, uint64(seed))
			w.run(30*time.Second + time.Duration(seed)*tick)
			for _, shard := range w.random.Perm(shards)[:3] {
				w.overload(shard, part)
				before, least, moved := w.busiest(), w.leastToMove(shard), w.moved
				w.run(50 * time.Second) // The rest of the minute is for the copy.
				after, moved := w.busiest(), w.moved-moved
				t.Logf("%v of shard %d's keys: from %.2f to %.2f, moving %.2f times the least, %d partitions", part, shard, before, after, float64(moved)/least, w.placement.Partitions())
				if before < 2.99 || after > 1.15 || float64(moved) > 2*least {
					t.Errorf("seed %d: that is not enough, or too much; the last advice was %+v", seed, w.advice)
				}
			}
			moved := w.moved
			if w.run(time.Minute); w.moved != moved || w.advice.Verdict != balance.Even {
				t.Errorf("seed %d: %d more keys moved once the shards were even: %+v", seed, w.moved-moved, w.advice)
			}
		}
	})
}

func TestLoadThatAlternatesBetweenTwoShardsSettles(t *testing.T) {
	eachStrategy(t, func(t *testing.T, spec router.Spec) {
		w := newWorld(t, spec, 1)
		sides, moves := [][]int{w.keysOn(0), w.keysOn(1)}, 0
		for turn := range 8 {
			if w.skew(sides[turn%2], 2.0/7); turn == 4 {
				moves = len(w.history.Moves)
			}
			w.run(time.Minute)
		}
		if moves == 0 || len(w.history.Moves) != moves || w.returns > 0 {
			t.Errorf("%d moves in the first half and %d in all; %d keys returned", moves, len(w.history.Moves), w.returns)
		}
	})
}

func TestLoadThatFollowsTheMovedKeysNeverSendsThemBackAndSpendsOnlyTheBudget(t *testing.T) {
	eachStrategy(t, func(t *testing.T, spec router.Spec) {
		w := newWorld(t, spec, 2)
		for turn := range 14 {
			w.overload(turn%3, 1)
			w.run(40 * time.Second)
		}
		if len(w.history.Moves) != 8 || w.returns > 0 {
			t.Errorf("%d moves, in which %d keys returned", len(w.history.Moves), w.returns)
		}
	})
}

// day plays reports without a meter. factor scales a shard's load in a period, before sampling adds its own noise.
func day(t *testing.T, shardCount int, requestsPerShard, weight float64, factor func(random *rand.Rand, period, shard int) float64) (alarms int) {
	var spec router.Spec
	for i := range shardCount {
		spec.Shards = append(spec.Shards, router.Shard{Name: fmt.Sprint(i)})
	}
	placement, err := router.New(spec)
	if err != nil {
		t.Fatal(err)
	}
	random, seconds := rand.New(rand.NewPCG(7, 7)), load.PeriodLength.Seconds()
	pool := balance.Pool{Placement: placement, Memory: make([]balance.Memory, shardCount)}
	for period := range int(24 * time.Hour / load.PeriodLength) {
		var next load.Period
		tide := 1 + 0.8*math.Sin(float64(period)/3000)
		for shard := range shardCount {
			samples := requestsPerShard * tide * factor(random, period, shard) * seconds / weight
			samples = max(0, math.Round(samples+math.Sqrt(samples)*random.NormFloat64()))
			next.Shards, next.Variance = append(next.Shards, samples*weight/seconds), next.Variance+samples*weight*weight/seconds/seconds
		}
		copy(pool.Load.Periods[:], pool.Load.Periods[1:])
		pool.Load.Periods[load.Periods-1] = next
		alarms += len(pool.Givers().All())
	}
	return alarms
}

func TestADayOfEvenLoadOrOfNoiseMovesNothing(t *testing.T) {
	even := func(*rand.Rand, int, int) float64 { return 1 }
	for _, c := range []struct {
		name             string
		shards           int
		requests, weight float64
		factor           func(*rand.Rand, int, int) float64
		moves            bool
	}{
		{"even load", 8, 10_000, 10, even, false},
		{"few samples for each shard", 64, 10_000, 4000, even, false},
		{"jitter of 15%", 8, 10_000, 10, func(r *rand.Rand, _, _ int) float64 { return max(0, 1+0.15*r.NormFloat64()) }, false},
		{"a slow drift of 15%", 8, 10_000, 10, func(_ *rand.Rand, period, shard int) float64 {
			return 1 + 0.15*math.Sin(float64(period)/200+float64(shard))
		}, false},
		{"a tenfold burst of 16 s each minute", 8, 10_000, 10, func(_ *rand.Rand, period, shard int) float64 {
			return map[bool]float64{true: 10, false: 1}[period%15 < 4 && period/15%8 == shard]
		}, false},
		{"a skew of a few requests", 8, 20, 1, func(_ *rand.Rand, _, shard int) float64 { return float64(1 + 4*(shard/7)) }, false},
		{"a true skew, which must be seen", 8, 10_000, 10, func(_ *rand.Rand, _, shard int) float64 { return 1 + 0.5*float64(shard/7) }, true},
	} {
		if alarms := day(t, c.shards, c.requests, c.weight, c.factor); alarms > 0 != c.moves {
			t.Errorf("%s: a shard was to give %d times", c.name, alarms)
		}
	}
}
