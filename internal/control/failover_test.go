package control_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"keyway/backend"
	"keyway/internal/control"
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

// A primary that has just restarted has no replica linked, and one of them is about to take its place.
func TestDataIsNotSecuredWhileAReplicaThatCouldTakeOverLacksIt(t *testing.T) {
	t.Parallel()
	for _, ack := range []string{"in-sync", "replica"} {
		t.Run(ack, func(t *testing.T) {
			t.Parallel()
			n, primary, replicas := startReplicated(t, "    write_ack: "+ack+"\n")
			couldTakeOver := func(view state.View) bool {
				replica := view.Groups["a"].Replicas[0]
				return replica.State == state.Attached && (ack == "replica" || replica.Sync == state.InSync)
			}
			n.await("the replica could take over", couldTakeOver)
			direct, replica := testkit.Dial(t, primary.Addr), testkit.Dial(t, replicas[0])
			direct.Do("SET", "k", "old")
			direct.Do("WAIT", "2", "0")
			job, err := n.Start(t.Context(), "restore", "a direct write", func(ctx context.Context, task *control.Task) error {
				replica.Do("REPLICAOF", "127.0.0.1", "0") // As a failover detaches it.
				direct.Do("CLIENT", "KILL", "TYPE", "replica")
				direct.Do("SET", "k", "new")
				if err := task.SecurePool(ctx); err != nil || !couldTakeOver(n.View()) {
					return err
				}
				if value := replica.Do("GET", "k").String(); value == "old" {
					return errors.New("the replica lacks the write")
				}
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
			n.expectEnd(job, "")
		})
	}
}
