package failover

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/control/state"
)

// SamePrimary is the choice of the primary itself, where others are indexes of replicas.
const SamePrimary = -1

// Agreed reports whether enough proxies take a primary for down, and which of them do.
// least is the quorum if that is more than a majority.
func Agreed(members []state.Member, primary state.Server, least int) (agreed bool, voters []string) {
	for _, member := range members {
		if slices.Contains(member.Down, primary) {
			voters = append(voters, member.ID)
		}
	}
	return len(voters) >= max(least, len(members)/2+1), voters
}

// Choose returns who should be the primary in place of the ailing one, or why nobody may.
func (s Survey) Choose(ack conf.WriteAck) (candidate int, err error) {
	confirmed := ack.Any()
	unfit := func(i int) string {
		switch {
		case s.Reports[i].Priority == 0:
			return "its replica-priority is 0"
		case s.Replicas[i].State == state.Lapsed && !ack.Covers(nil): // Or else it lacks nothing acknowledged.
			return "it had long been out of step"
		}
		return ""
	}
	if s.History == "" {
		return s.presentPrimary()
	}
	if ack.Mode == conf.AckInSync {
		return s.chooseInSync()
	}
	if confirmed {
		if err := s.awaited("may be the only one with a confirmed write", state.Listed, state.Attached, state.Lapsed); err != nil {
			return 0, err
		}
	}
	holders := s.where(func(i int) bool { return s.reach(i) >= s.Floor })
	if confirmed && len(holders) > 0 {
		furthest := s.reach(slices.MaxFunc(holders, s.byReach))
		holders = slices.DeleteFunc(holders, func(i int) bool { return s.reach(i) < furthest })
	}
	if fit := slices.DeleteFunc(slices.Clone(holders), func(i int) bool { return unfit(i) != "" }); len(fit) > 0 {
		return slices.MaxFunc(fit, s.byMerit), nil
	}
	switch restarted := s.Health() == Restarted; {
	case restarted && s.Primary.Empty && (!confirmed || len(holders) == 0):
		return s.anyWithData()
	case restarted && (!confirmed || len(holders) == 0):
		return SamePrimary, nil
	case len(holders) > 0:
		best := slices.MaxFunc(holders, s.byReach)
		return 0, fmt.Errorf("replica %s has the newest writes, but %s", s.Replicas[best].Address, unfit(best))
	}
	return 0, errors.New("no replica that answers has the primary's data")
}

// presentPrimary is for a config that has the roles the wrong way round. No other
// change is made to servers that have never been seen in order.
func (s Survey) presentPrimary() (int, error) {
	if s.Primary.Linked {
		if found := s.where(func(i int) bool { return s.Reports[i].Follows == "" && s.Reports[i].Reach(s.Primary.History) >= 0 }); len(found) > 0 {
			return found[0], nil
		}
	}
	return 0, errors.New("it has never been seen as the primary, so its replicas' data cannot be told from any other")
}

// anyWithData prefers the shard's data of any age to a primary that has restarted empty.
func (s Survey) anyWithData() (int, error) {
	if err := s.awaited("may have the data that the primary has lost", state.Attached, state.Lapsed); err != nil {
		return 0, err
	}
	holders := s.withData()
	if len(holders) == 0 {
		return SamePrimary, nil
	}
	if fit := slices.DeleteFunc(slices.Clone(holders), func(i int) bool { return s.Reports[i].Priority == 0 || s.Reports[i].Loading }); len(fit) > 0 {
		return slices.MaxFunc(fit, s.byData), nil
	}
	return 0, fmt.Errorf("only replica %s has data, and it is loading or its replica-priority is 0", s.Replicas[holders[0]].Address)
}

// WouldLoseAll reports whether the primary is empty, although a replica is not.
func (s Survey) WouldLoseAll() bool { return s.Primary.Empty && len(s.withData()) > 0 }

// Force returns the server that answers and has the most, whatever the rules say.
func (s Survey) Force() (candidate int, err error) {
	ours := s.where(func(i int) bool { return s.Reports[i].Answered() && !s.Reports[i].Loading })
	switch {
	case len(ours) > 0:
		if candidate = slices.MaxFunc(ours, s.byData); s.reach(candidate) >= 0 || !s.Primary.Answered() || s.WouldLoseAll() {
			return candidate, nil
		}
	case !s.Primary.Answered():
		return 0, errors.New("none of its servers answers, and they have its keys; start one of them again, " +
			"or start a new one on a copy of their files and name it to `keyway shard replace --keep-data`")
	}
	return SamePrimary, nil
}

// BestReplica returns the replica to switch over to from a healthy primary.
func (s Survey) BestReplica() (candidate int, err error) {
	fit := s.where(func(i int) bool {
		return s.Reports[i].Linked && s.Reports[i].History == s.Primary.History && s.Reports[i].Priority > 0
	})
	if len(fit) == 0 {
		return 0, errors.New("no replica follows the primary and has a replica-priority above 0; name a server with --to")
	}
	return slices.MaxFunc(fit, s.byMerit), nil
}

func (s Survey) awaited(because string, states ...state.ReplicaState) error {
	for i, replica := range s.Replicas {
		switch {
		case !slices.Contains(states, replica.State):
		case !s.Reports[i].Answered():
			return fmt.Errorf("replica %s does not answer, and %s", replica.Address, because)
		case s.Reports[i].Loading:
			return fmt.Errorf("replica %s is loading, and %s", replica.Address, because)
		}
	}
	return nil
}

func (s Survey) withData() []int {
	return s.where(func(i int) bool {
		return s.Reports[i].Answered() && !s.Reports[i].Empty && s.Replicas[i].State != state.Listed
	})
}

func (s Survey) where(holds func(replica int) bool) (found []int) {
	for i := range s.Replicas {
		if holds(i) {
			found = append(found, i)
		}
	}
	return found
}

func (s Survey) reach(i int) int64 { return s.Reports[i].Reach(s.History) }

func (s Survey) byReach(a, b int) int { return cmp.Compare(s.reach(a), s.reach(b)) }

func (s Survey) byMerit(a, b int) int {
	return cmp.Or(cmp.Compare(s.class(a), s.class(b)), cmp.Compare(s.Reports[b].Priority, s.Reports[a].Priority), s.byReach(a, b))
}

// class puts first a replica that has been promoted already, and last one that has
// restarted from an old file. They look alike, but that the second is behind.
func (s Survey) class(i int) int {
	behind := len(s.where(func(other int) bool { return s.reach(other) > s.reach(i) })) > 0
	switch report := s.Reports[i]; {
	case behind && (report.Follows == "" || report.Unproven):
		return -1
	case report.Follows == "":
		return 1
	}
	return 0
}

func (s Survey) byData(a, b int) int {
	x, y := s.Reports[a], s.Reports[b]
	return cmp.Or(s.byReach(a, b), byTruth(!x.Empty, !y.Empty), byTruth(s.Replicas[a].State != state.Detached, s.Replicas[b].State != state.Detached),
		s.byMerit(a, b), cmp.Compare(x.Offset, y.Offset))
}

func byTruth(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
