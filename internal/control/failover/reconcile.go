package failover

import (
	"errors"
	"fmt"
	"slices"

	"keyway/internal/control/state"
)

// howToKeep is the advice for a server whose data is not the shard's. Unlike a copy
// over the network, it also works on a replica without a primary.
const howToKeep = "send it BGSAVE, and copy its dump file elsewhere once that has ended"

var errSameServer = errors.New("it is the primary itself, under another address")

// Reconcile returns the group as it should be stored, and the replicas that must then be
// pointed at its primary, which is healthy. They are attached in the record first,
// since they may confirm a write as soon as they follow.
func (s Survey) Reconcile() (group state.Group, misdirected []int) {
	group = s.Group
	group.Replicas, group.RunID, group.History = slices.Clone(s.Replicas), s.Primary.RunID, s.Primary.History
	for i, report := range s.Reports {
		if !report.Answered() || s.CheckReplica(i) != nil || s.Diverged(i) {
			continue
		}
		if !s.follows(i) {
			misdirected = append(misdirected, i)
		}
		if replicaState := &group.Replicas[i].State; *replicaState != state.Lapsed {
			*replicaState = state.Attached
		}
	}
	return group, misdirected
}

// CheckReplica says why a server that answers may not be made a replica, if so.
func (s Survey) CheckReplica(replica int) error {
	switch report := s.Reports[replica]; {
	case report.RunID == s.Primary.RunID:
		return errSameServer
	case s.Replicas[replica].State == state.Listed && !report.Empty && report.Follows != s.Address && report.Reach(s.Primary.History) < 0:
		return fmt.Errorf("it holds data of its own (%d keys, and the primary %s has %d), which may be the only copy and which following would erase; "+
			"use another server as the replica, and before you reuse this one, %s", report.Keys, s.Address, s.Primary.Keys, howToKeep)
	}
	return nil
}

// Unlinked returns the addresses of the replicas that are set to follow the primary, and get nothing from it.
func (s Survey) Unlinked() (addresses []string) {
	for i, report := range s.Reports {
		if report.Follows == s.Address && !report.Linked && !report.Syncing && !report.Loading {
			addresses = append(addresses, s.Replicas[i].Address)
		}
	}
	return addresses
}

// follows allows for a replica that knows its primary by another address.
func (s Survey) follows(i int) bool {
	report := s.Reports[i]
	return report.Follows == s.Address ||
		report.Linked && report.History == s.Primary.History && s.Index(report.Follows) < 0 && s.Replicas[i].State != state.Detached
}
