package control_test

import (
	"fmt"
	"slices"
	"testing"

	"keyway/backend"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// startReplicated serves one shard with two replicas, and returns once they follow.
func startReplicated(t *testing.T, settings string) (n *node, primary storetest.Store, replicas []string) {
	primary, err := storetest.Launch(t, backend.DefaultConfig())
	if err != nil {
		t.Fatal(err)
	}
	replicas = []string{storetest.Start(t), storetest.Start(t)}
	n = start(t, fmt.Sprintf("pools:\n  - name: main\n    down_after: 10s\n%s    shards:\n      - {name: a, primary: %s, replicas: [%s, %s]}\n",
		settings, primary.Addr, replicas[0], replicas[1]))
	n.awaitReplicas()
	return n, primary, replicas
}

func (n *node) awaitReplicas() {
	n.t.Helper()
	testkit.Eventually(n.t, "both replicas follow the primary", func() bool {
		replicas, obstacle := n.DescribeReplicas(n.t.Context(), n.Config().Shards[0])
		return obstacle == nil && len(replicas) == 2 && replicas[0].Problem+replicas[1].Problem == ""
	})
}

func (n *node) expectEvents(kind state.EventKind, from string, to ...string) {
	n.t.Helper()
	if events := n.View().Events; len(events) != 1 || events[0].Kind != kind || events[0].From != from || !slices.Contains(to, events[0].To) {
		n.t.Errorf("the events are %+v, want one %s from %s to one of %v", events, kind, from, to)
	}
}

func TestAReplicaTakesOverFromALostPrimaryWithEveryConfirmedWrite(t *testing.T) {
	t.Parallel()
	n, primary, replicas := startReplicated(t, "    write_ack: replica\n")
	writes := startTraffic(n)

	primary.MustStop(t)
	n.await("the shard has a new primary", func(view state.View) bool { return view.Addresses["a"] != primary.Addr })
	writes.expectNoLoss(n)
	n.expectEvents(state.Failover, primary.Addr, replicas...)
}

func TestASwitchoverUnderTrafficLeavesTheOldPrimaryAsAReplica(t *testing.T) {
	t.Parallel()
	n, primary, replicas := startReplicated(t, "")
	writes := startTraffic(n)

	job, err := n.Switchover(t.Context(), "a", replicas[1])
	if err != nil {
		t.Fatal(err)
	}
	n.expectEnd(job, "")
	n.expectEvents(state.Switchover, primary.Addr, replicas[1])
	n.awaitReplicas()
	writes.expectUndisturbed(n)
	if role := storetest.InfoField(testkit.Dial(t, primary.Addr), "role"); role != "slave" {
		t.Errorf("the old primary's role is %q", role)
	}
}
