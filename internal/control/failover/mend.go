package failover

import (
	"errors"
	"slices"

	"keyway/internal/control/state"
)

var (
	errSameServer  = errors.New("it is the primary itself, under another address")
	errForeignData = errors.New("it holds data of its own, which following the primary would erase; empty it, or send it REPLICAOF")
)

// Mend returns the group as it should be stored, and the replicas that must then be
// pointed at its primary, which is sound. They are attached in the record first,
// since they may confirm a write as soon as they follow.
func (s Survey) Mend() (group state.Group, astray []int) {
	group = s.Group
	group.Replicas, group.RunID, group.History = slices.Clone(s.Replicas), s.Primary.RunID, s.Primary.History
	for i, report := range s.Reports {
		if !report.Answered() || s.Bar(i) != nil {
			continue
		}
		if !s.follows(i) {
			astray = append(astray, i)
		}
		if standing := &group.Replicas[i].Standing; *standing != state.Lapsed {
			*standing = state.Attached
		}
	}
	return group, astray
}

// Bar says why a server that answers may not be made a replica, if so.
func (s Survey) Bar(replica int) error {
	switch report := s.Reports[replica]; {
	case report.RunID == s.Primary.RunID:
		return errSameServer
	case s.Replicas[replica].Standing == state.Listed && !report.Empty && report.Follows != s.Address && report.Reach(s.Primary.History) < 0:
		return errForeignData
	}
	return nil
}

// follows allows for a replica that knows its primary by another address.
func (s Survey) follows(i int) bool {
	report := s.Reports[i]
	return report.Follows == s.Address ||
		report.Linked && report.History == s.Primary.History && s.Index(report.Follows) < 0 && s.Replicas[i].Standing != state.Detached
}
