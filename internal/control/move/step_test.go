package move_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"keyway/internal/control/move"
	"keyway/router"
)

// placements puts every key on "old", and then on "new".
func placements(t *testing.T) (from, to *router.Placement) {
	allOn := func(name string) *router.Placement {
		placement, err := router.New(router.Spec{
			Strategy: router.Range, Shards: []router.Shard{{Name: "old", Weight: 1}, {Name: "new", Weight: 1}}, Ranges: []router.Interval{{Shard: name}},
		})
		if err != nil {
			t.Fatal(err)
		}
		return placement
	}
	return allOn("old"), allOn("new")
}

// run has faults for a while, and then none, after which the job must end tidily.
func (w *world) run() error {
	const troubled, calm = 600, 3000
	for tick := 0; tick < troubled || w.record.Job != nil; tick++ {
		if tick == troubled {
			w.heal()
		}
		if tick == troubled+calm {
			return fmt.Errorf("the job is stuck in %v", w.record.Job.Phase)
		}
		if err := w.tick(); err != nil {
			return err
		}
	}
	for name, s := range w.shards {
		if name != owner(w.record) && s.writes+s.synced > 0 && !slices.Contains(w.record.Strays, name) {
			return fmt.Errorf("nobody will sweep %s", name)
		}
	}
	if failed := w.record.Outcomes[0].Problem != ""; failed != (owner(w.record) == "old") {
		return errors.New("the outcome does not say what happened")
	}
	return nil
}

// KEYWAY_SCHEDULES sets how many are tried.
func TestNoScheduleOfFaultsLosesAWriteOrStrandsTheMove(t *testing.T) {
	schedules, err := strconv.ParseUint(cmp.Or(os.Getenv("KEYWAY_SCHEDULES"), "10000"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	from, to := placements(t)
	endedOn := map[string]uint64{}
	for seed := range schedules {
		w := newWorld(seed, from, to)
		if err := w.run(); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		endedOn[owner(w.record)]++
	}
	if t.Log(endedOn); min(endedOn["old"], endedOn["new"]) < schedules/10 {
		t.Errorf("the schedules are lopsided: %v", endedOn)
	}
}

func TestTheSimulationMissesEachSafeguard(t *testing.T) {
	from, to := placements(t)
	for name, remove := range map[string]func(*world){
		"the fence":              func(w *world) { w.skipped = move.Raise },
		"cutting proxies off":    func(w *world) { w.skipped = move.CutOff },
		"the last of the copy":   func(w *world) { w.skipped = move.Finish },
		"securing the target":    func(w *world) { w.skipped = move.Secure },
		"flushing the target":    func(w *world) { w.skipped = move.Flush },
		"securing the sweep":     func(w *world) { w.skipped = move.SecureSwept },
		"shutting out old terms": func(w *world) { w.keepsZombies = true },
	} {
		var err error
		for seed := uint64(0); seed < 20_000 && err == nil; seed++ {
			w := newWorld(seed, from, to)
			remove(w)
			err = w.run()
		}
		if t.Logf("without %s: %v", name, err); err == nil {
			t.Errorf("nothing goes wrong without %s", name)
		}
	}
}
