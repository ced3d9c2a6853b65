package failover

import (
	"errors"
	"fmt"
	"slices"

	"keyway/internal/control/state"
)

// The rules for a shard's in-sync set. They keep one invariant: each replica that the record has
// in sync holds every write that any proxy has acknowledged. So any one of them can take over, and
// once it is detached, no proxy gets another write of the former primary acknowledged.
//
//	out --BeginJoin--> joining --CompleteJoin--> in sync
//	 ^                    |                         |
//	 +-------Leave--------+-------------------------+
//
// A proxy answers a write once all the replicas have it that are joining or in sync in the record
// that it has applied, which may be an old one.
//
// A replica leaves in the record first, and a proxy that has missed that only waits for more than
// it must. One that has missed a join would wait for less. So between BeginJoin and CompleteJoin,
// every proxy must have confirmed the join or been fenced, and only after that must the replica
// have been seen to catch up.

// ErrAlone says why a shard that runs alone cannot fail over.
var ErrAlone = errors.New("no replica is in sync, so each may lack acknowledged writes")

// samePrimary returns the record's group if its primary is still the survey's.
func (s Survey) samePrimary(r *state.Record, shard string) (state.Group, error) {
	group := r.Groups[shard]
	if r.Addresses[shard] != s.Address || group.RunID != s.RunID || group.Promotion != s.Promotion {
		return group, ErrOvertaken
	}
	return group, nil
}

// MayJoin reports whether a replica could take over if it were in sync. earlier is a recent report of the primary.
func (s Survey) MayJoin(i int, earlier Report) bool {
	report := s.Reports[i]
	return s.Replicas[i].State == state.Attached && report.Priority > 0 && (report.InStep(s.Primary) || report.InStep(earlier))
}

// Void reports whether a replica's place in the set is of no more use, since it would not be promoted.
func (s Survey) Void(i int) bool {
	replica, report := s.Replicas[i], s.Reports[i]
	return replica.Sync != state.OutOfSync && report.Answered() && (report.RunID != replica.RunID || report.Priority == 0)
}

// BeginJoin has the proxies wait for some replicas too. fenced is the primary's number of joins,
// which is ahead of the record's if that has been restored.
func (s Survey) BeginJoin(r *state.Record, shard string, replicas []int, fenced uint64) error {
	group, err := s.samePrimary(r, shard)
	if err != nil {
		return err
	}
	r.Joins = max(r.Joins, fenced) + 1
	for _, i := range replicas {
		place := group.Index(s.Replicas[i].Address)
		if place < 0 || group.Replicas[place] != s.Replicas[i] {
			return ErrOvertaken
		}
		replica := &group.Replicas[place]
		replica.Sync, replica.RunID, replica.Join = state.Joining, s.Reports[i].RunID, r.Joins
	}
	return nil
}

// CompleteJoin puts a replica in sync, unless it has left since it was joining like this.
func (s Survey) CompleteJoin(r *state.Record, shard string, joining state.Replica) error {
	group, err := s.samePrimary(r, shard)
	place := slices.Index(group.Replicas, joining)
	if err != nil || place < 0 || joining.Sync != state.Joining {
		return ErrOvertaken
	}
	group.Replicas[place].Sync, group.Replicas[place].Join = state.InSync, 0
	return nil
}

// Leave takes a replica out of the set. If it was the last in sync, the event is noted, of which
// only the time, shard and reason are needed. Only a sound primary can do without its replicas.
func (s Survey) Leave(r *state.Record, address string, event state.Event) error {
	group, err := s.samePrimary(r, event.Shard)
	place := group.Index(address)
	switch {
	case err != nil || s.Health() != Healthy:
		return ErrOvertaken
	case place < 0 || group.Replicas[place].Sync == state.OutOfSync:
		return state.ErrUnchanged
	}
	wasAlone := group.Alone()
	if group.Replicas[place].Leave(); group.Alone() && !wasAlone {
		event.Kind, event.From, event.To = state.Alone, s.Address, s.Address
		r.Note(event)
	}
	return nil
}

// chooseInSync is [Survey.Choose] for a shard with an in-sync set.
func (s Survey) chooseInSync() (int, error) {
	members := s.where(func(i int) bool { return s.Replicas[i].Sync == state.InSync })
	problem := ErrAlone
	fit := slices.DeleteFunc(slices.Clone(members), func(i int) bool {
		why := s.unfitMember(i)
		if why != "" {
			problem = fmt.Errorf("replica %s is in sync, but %s", s.Replicas[i].Address, why)
		}
		return why != ""
	})
	switch {
	case len(fit) > 0:
		return slices.MaxFunc(fit, s.byMerit), nil
	case s.Health() != Restarted:
		return 0, problem
	}
	// The primary has only its files. A member's memory would be better, unless that is gone too.
	for _, i := range members {
		gone := s.Primary.Logs && s.Reports[i].Gone()
		if !s.Reports[i].Answered() && !gone || s.Reports[i].Loading {
			return 0, problem
		}
	}
	if s.Primary.Empty {
		return s.anyWithData()
	}
	// A log has the writes that the primary answered alone. A snapshot may be older than a replica.
	ahead := s.where(func(i int) bool {
		return s.Reports[i].Priority > 0 && s.reach(i) >= s.Floor && s.reach(i) > s.Primary.Reach(s.History)
	})
	if s.Primary.Logs || len(ahead) == 0 {
		return SamePrimary, nil
	}
	return slices.MaxFunc(ahead, s.byReach), nil
}

func (s Survey) unfitMember(i int) string {
	switch report := s.Reports[i]; {
	case !report.Answered():
		return "it does not answer"
	case report.RunID != s.Replicas[i].RunID:
		return "it has restarted since"
	case report.Priority == 0:
		return "its replica-priority is 0"
	case s.reach(i) < s.Floor:
		return "it is loading, or has followed another server"
	}
	return ""
}

// passOnInSync works out the set of the next primary, whose group this survey is to become. A member
// stays if it can follow without a full copy. After a switchover the former primary is one, since it
// has every write, and the hold has fenced the proxies that would not know.
func (s Survey) passOnInSync(next *Survey, candidate int, kind state.EventKind) {
	lossless := candidate != SamePrimary && kind != state.Forced && s.Replicas[candidate].Sync == state.InSync
	for i := range next.Replicas {
		switch replica := &next.Replicas[i]; {
		case lossless && i == candidate && kind == state.Switchover:
			replica.Sync, replica.RunID = state.InSync, s.Primary.RunID
		case !lossless || replica.Sync != state.InSync || s.unfitMember(i) != "" || s.reach(i) > next.Floor:
			replica.Leave()
		}
	}
}
