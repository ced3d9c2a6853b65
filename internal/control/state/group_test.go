package state_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/router"
)

func unchanged(*state.Record) error { return state.ErrUnchanged }

// poolOn puts shard a on these servers, the primary first.
func poolOn(servers string) conf.Pool {
	pool := newPool("main", router.Spec{})
	var addresses []conf.Address
	for server := range strings.FieldsSeq(servers) {
		addresses = append(addresses, conf.Address{Network: conf.TCP, Addr: server})
	}
	pool.Shards[0].Primary, pool.Shards[0].Replicas = addresses[0], addresses[1:]
	return pool
}

// failedOver returns a data folder in which r:1 has taken over from a:1, and gone:1 has been removed.
func failedOver(t *testing.T) string {
	dir := t.TempDir()
	must(startAnd(dir, poolOn("a:1 r:1 gone:1"), func(r *state.Record) error {
		r.RemoveReplica(state.Server{Name: "a", Address: "gone:1"})
		r.Addresses["a"], r.Groups["a"].Replicas[0].Address = "r:1", "a:1"
		return nil
	}))
	return dir
}

func TestAConfigAddsReplicasButUndoesNoFailoverOrRemoval(t *testing.T) {
	for configured, want := range map[string]string{
		"a:1 r:1 gone:1": "r:1 a:1",
		"a:1":            "r:1 a:1",
		"a:1 r:1 new:1":  "r:1 a:1 new:1",
		"new:1 r:1":      "r:1 a:1 new:1",
		"r:1 b:1":        "r:1 a:1",
		"moved:1 a:1":    "moved:1 a:1",
	} {
		if got := must(startAnd(failedOver(t), poolOn(configured), unchanged)).Servers("a"); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("with %s the servers are %v, want %s", configured, got, want)
		}
	}
}

func TestAConfigThatNamesOtherServersInheritsNothingFromTheOldOnes(t *testing.T) {
	dir := t.TempDir()
	must(startAnd(dir, poolOn("a:1 r:1"), func(r *state.Record) error {
		r.SetGroup("a", state.Group{RunID: "old", History: "old", Replicas: []state.Replica{{Address: "r:1", State: state.Attached}}})
		return nil
	}))
	group := must(startAnd(dir, poolOn("x:1 y:1"), unchanged)).Groups["a"]
	if group.RunID+group.History != "" || !slices.Equal(group.Replicas, []state.Replica{{Address: "y:1", State: state.Listed}}) {
		t.Errorf("the group is %+v", group)
	}
}

func TestAnOverrideIsAnotherRecordThanOneWithItsSerial(t *testing.T) {
	if (state.Record{Serial: 5, Placement: must(start(t.TempDir(), poolOn("a:1")))}).Same(state.Record{Serial: 5, Overrides: 1, Placement: must(start(t.TempDir(), poolOn("a:1")))}) {
		t.Error("a proxy would not apply it")
	}
}

func TestTurningFailoverOffNeedsThePresentPrimary(t *testing.T) {
	dir, stale, present := failedOver(t), poolOn("a:1 r:1"), poolOn("r:1 a:1")
	stale.Failover.Off, present.Failover.Off = true, true
	_, err := start(dir, stale)
	expectError(t, err, `the primary of shard "a" is r:1`)
	if groups := must(startAnd(dir, present, unchanged)).Groups; len(groups) > 0 {
		t.Errorf("the record keeps %v", groups)
	}
}
