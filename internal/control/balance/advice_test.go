package balance_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"keyway/internal/control/balance"
	"keyway/router"
)

const shardBytes = keyCount / shards * keyBytes

func (w *world) limit(bytes float64) { copy(w.limits[:], slices.Repeat([]float64{bytes}, shards)) }

func (w *world) expectStuck(fragments ...string) {
	w.t.Helper()
	for _, fragment := range fragments {
		if w.advice.Verdict != balance.Stuck || !strings.Contains(w.advice.Reason, fragment) {
			w.t.Errorf("the advice lacks %q: %+v", fragment, w.advice)
		}
	}
}

func TestAKeyThatIsTooHeavyStaysAndTheAdviceSaysWhatWouldHelp(t *testing.T) {
	eachStrategy(t, func(t *testing.T, spec router.Spec) {
		w := newWorld(t, spec, 1)
		heavy := w.keysOn(3)[100]
		w.skew([]int{heavy}, 0.3)
		w.run(3 * time.Minute)
		if w.expectStuck("shard s3", "alone has 2.", "keyway hotkeys"); w.placement.Shard(w.keys[heavy]) != 3 || len(w.history.Moves) > 1 {
			t.Errorf("%d moves have left the key on shard %d", len(w.history.Moves), w.placement.Shard(w.keys[heavy]))
		}
	})
}

func TestTwoHeavyKeysOnOneShardAreParted(t *testing.T) {
	eachStrategy(t, func(t *testing.T, spec router.Spec) {
		w := newWorld(t, spec, 1)
		w.skew([]int{w.keysOn(3)[100], w.keysOn(3)[900]}, 2.0/shards)
		if w.run(2 * time.Minute); w.busiest() > 1.15 {
			t.Errorf("the busiest has %.2f: %+v", w.busiest(), w.advice)
		}
	})
}

func TestLoadThatARoutePinsIsNamed(t *testing.T) {
	spec := specOf("slot")
	spec.Routes = []router.Route{{Prefix: "user:0000", Shard: "s2"}}
	w := newWorld(t, spec, 1)
	w.skew([]int{1, 2, 3, 4, 5, 6, 7, 8}, 0.4)
	w.run(2 * time.Minute)
	w.expectStuck("shard s2", "keyway route remove")
}

func TestFullShardsTakeNothing(t *testing.T) {
	w := newWorld(t, specOf("slot"), 1)
	w.limit(1.05 * shardBytes)
	w.run(30 * time.Second)
	w.expectStuck("memory", "keyway shard add")

	w.evicts = true
	if w.run(tick); w.advice.Verdict != balance.Even {
		t.Errorf("caches that are full are told %+v", w.advice)
	}
	w.overload(0, 1)
	w.run(30 * time.Second)
	if w.expectStuck("times its share", "keyway shard add"); w.moved > 0 {
		t.Errorf("%d keys moved", w.moved)
	}
}

func TestAFullShardShedsColdKeysAndTheLoadStaysEven(t *testing.T) {
	eachStrategy(t, func(t *testing.T, spec router.Spec) {
		w := newWorld(t, spec, 1)
		w.run(30 * time.Second)
		w.limit(2 * shardBytes)
		w.limits[5] = 1.05 * shardBytes
		w.run(2 * time.Minute)
		if used := w.memory()[5].UsedBytes / w.limits[5]; used > 0.8 || used < 0.65 || len(w.history.Moves) != 1 || w.busiest() > 1.15 {
			t.Errorf("after %d moves it is %.2f full, and the busiest has %.2f: %+v", len(w.history.Moves), used, w.busiest(), w.advice)
		}
	})
}

func TestAShardsWeightSetsItsShare(t *testing.T) {
	spec := specOf("slot")
	spec.Shards[0].Weight = 4
	w := newWorld(t, spec, 1)
	if w.run(time.Minute); w.busiest() < 2.5 || w.advice.Verdict != balance.Even || w.moved > 0 {
		t.Errorf("the busiest has %.2f times the mean, and %d keys moved: %+v", w.busiest(), w.moved, w.advice)
	}
}

func TestAMoveWaitsForThePauseAndAfterAFailure(t *testing.T) {
	now := time.Unix(1e9, 0)
	for want, history := range map[string]balance.History{
		"pauses":  {Now: now, JobEnded: now.Add(-10 * time.Second)},
		"aborted": {Now: now, MoveFailed: now.Add(-9 * time.Minute)},
		"budget":  {Now: now, Moves: slices.Repeat([]time.Time{now.Add(-59 * time.Minute)}, 8)},
	} {
		if delay := history.Delay(); !strings.Contains(delay, want) {
			t.Errorf("got %q, want %q in it", delay, want)
		}
		if history.Now = now.Add(time.Minute); history.Delay() != "" {
			t.Errorf("a minute later: %s", history.Delay())
		}
	}
}
