package control_test

import (
	"bytes"
	"strconv"
	"sync/atomic"
	"testing"

	"keyway/internal/control/move"
	"keyway/internal/control/planning"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func isCopying(view state.View) bool { return view.Job != nil && view.Job.Phase == state.Copying }

func TestShardsComeAndGoUnderTrafficWithoutALossOrAnError(t *testing.T) {
	t.Parallel()
	a, b, c := storetest.Start(t), storetest.Start(t), storetest.Start(t)
	n := start(t, poolOf(a, b))
	writes := startTraffic(n)

	n.expectEnd(n.addShard("c", c), "")
	n.expectShards("a", "b", "c")
	if onA, onB, onC := listsOn(t, a), listsOn(t, b), listsOn(t, c); onC == 0 || onA+onB+onC != lists {
		t.Errorf("the shards hold %d, %d and %d of %d lists", onA, onB, onC, lists)
	}

	job, _, err := n.Move(t.Context(), planning.Change{Remove: &planning.RemoveShard{Name: "a"}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	n.expectEnd(job, "")
	n.expectShards("b", "c")
	if left := listsOn(t, a); left != 0 {
		t.Errorf("%d lists are left on the removed shard", left)
	}
	writes.expectUndisturbed(n)
}

func TestAnAbortedMoveIsUndoneAndCanBeMadeAgain(t *testing.T) {
	t.Parallel()
	n, target := start(t, poolOf(storetest.Start(t))), storetest.Start(t)
	writes := startTraffic(n)

	// The target's replica never gets its copy, so the move stops short of the hold.
	relay, replica := testkit.NewRelay(t, target), storetest.Start(t)
	relay.Shun("REPLCONF")
	add := planning.Change{Add: &planning.AddShard{Name: "b", Address: relay.Addr, Replicas: []string{replica}}}
	job, _, err := n.Move(t.Context(), add, nil)
	if err != nil {
		t.Fatal(err)
	}
	n.await("the checks are over", isCopying)
	testkit.Eventually(t, "keys arrive", func() bool { return listsOn(t, target) > 0 })
	if _, err := n.Abort(t.Context(), job-1); err == nil || n.View().Job.AbortAsked {
		t.Fatal("aborting an earlier job has reached this one")
	}
	if _, err := n.Abort(t.Context(), job); err != nil {
		t.Fatal(err)
	}
	n.expectEnd(job, move.Aborted)
	n.expectShards("a")
	if left := listsOn(t, target); left != 0 {
		t.Errorf("%d copies are left on the target", left)
	}

	n.expectEnd(n.addShard("b", target), "")
	writes.expectUndisturbed(n)
}

func TestAnotherProxyFinishesAMoveWhoseControllerHasStopped(t *testing.T) {
	t.Parallel()
	a, b, c := storetest.Start(t), storetest.Start(t), storetest.Start(t)
	stuck := testkit.NewRelay(t, a)
	stuck.Shun("REPLCONF") // No copy gets data from it.
	config := "etcd: [" + testkit.StartEtcd(t, "http").Addr + "]\n" + poolOf(stuck.Addr, b)
	first, second := start(t, config), start(t, config)
	writes := startTraffic(second)

	job := second.addShard("c", c)
	second.await("the first proxy copies", func(view state.View) bool { return isCopying(view) && view.Job.Owner == first.plane.ID() })
	first.stop()
	stuck.Welcome()
	second.expectEnd(job, "")
	second.expectShards("a", "b", "c")
	testkit.Eventually(t, "the second proxy counts the job as its own", func() bool { return second.Counters().JobsSucceeded == 1 })
	if held := listsOn(t, a) + listsOn(t, b) + listsOn(t, c); held != lists {
		t.Errorf("the shards hold %d lists, want %d", held, lists)
	}
	writes.expectUndisturbed(second)
}

func TestAMoveIsNotForcedPastATransactionThatIsHalfApplied(t *testing.T) {
	t.Parallel()
	slow := testkit.NewRelay(t, storetest.Start(t))
	n := start(t, poolOf(storetest.Start(t), slow.Addr))
	var withheld atomic.Bool
	release := slow.Intercept(func(_, requests []byte) testkit.Verdict {
		if !bytes.Contains(requests, []byte(`"applied":true`)) {
			return testkit.Pass
		}
		withheld.Store(true)
		return testkit.WithholdRequests
	})
	mset, exists := []string{"MSET"}, []string{"EXISTS"}
	for i := range 100 {
		mset, exists = append(mset, strconv.Itoa(i), "v"), append(exists, strconv.Itoa(i))
	}
	testkit.Dial(t, n.address).Send(mset...)
	testkit.Eventually(t, "one part is kept from its shard", withheld.Load)

	job := n.addShard("c", storetest.Start(t))
	const pastPatience = 4
	testkit.Eventually(t, "the move has tried to go on without the proxy", func() bool {
		return n.Counters().CutoversAbandoned >= pastPatience || n.View().Job == nil
	})
	release()
	n.expectEnd(job, "")
	testkit.Dial(t, n.address).Expect(":100\r\n", exists...)
}
