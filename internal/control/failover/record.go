package failover

import (
	"errors"
	"fmt"
	"slices"

	"keyway/internal/control/state"
)

// ErrOvertaken says that a shard's record is no longer the one that was acted on.
var ErrOvertaken = errors.New("the shard's servers have been changed meanwhile")

// Current returns [ErrOvertaken] unless the survey is of the record's present group.
func (s Survey) Current(r state.Record, shard string) error {
	if r.Addresses[shard] != s.Address || !Same(r.Groups[shard], s.Group) {
		return ErrOvertaken
	}
	return nil
}

// Same reports whether two groups are equal.
func Same(a, b state.Group) bool {
	return a.Term == b.Term && a.RunID == b.RunID && a.History == b.History && a.Floor == b.Floor && a.Promotion == b.Promotion &&
		slices.Equal(a.Replicas, b.Replicas)
}

// Claim begins a new term for whoever made the survey, with group as the shard's.
func (s Survey) Claim(r *state.Record, shard string, group state.Group) error {
	if err := s.Current(*r, shard); err != nil {
		return err
	}
	group.Term = r.Serial
	r.SetGroup(shard, group)
	return nil
}

// StorePrimary stores a new primary, and returns the survey as it is afterwards. promoted is
// the candidate's report in its new role. The event needs only its time, kind, shard and reason.
func (s Survey) StorePrimary(r *state.Record, candidate int, promoted Report, event state.Event) (Survey, error) {
	if err := s.Current(*r, event.Shard); err != nil {
		return s, err
	}
	next := Survey{Address: s.Address, Primary: promoted, Reports: slices.Clone(s.Reports), Group: state.Group{
		Replicas: slices.Clone(s.Replicas), RunID: promoted.RunID, History: promoted.History, Floor: max(promoted.Reach(s.History), 0), Term: s.Term,
	}}
	if candidate != SamePrimary {
		next.Address = s.Replicas[candidate].Address
		next.Replicas[candidate], next.Reports[candidate] = state.Replica{Address: s.Address, State: state.Detached}, s.Primary
		// One that follows a living former primary may confirm its writes again, after a switch back.
		for i := range next.Replicas {
			if replicaState := &next.Replicas[i].State; event.Kind != state.Switchover && *replicaState != state.Listed && !next.Reports[i].Answered() {
				*replicaState = state.Detached
			}
		}
	}
	s.passOnInSync(&next, candidate, event.Kind)
	event.From, event.To = s.Address, next.Address
	r.Note(event)
	next.Promotion = r.Promotions
	next.Group, _ = next.Reconcile()
	r.SetPrimary(state.Server{Name: event.Shard, Address: next.Address})
	r.SetGroup(event.Shard, next.Group)
	if event.Kind != state.Switchover {
		Interrupt(r, event)
	}
	return next, nil
}

// Interrupt takes the record's job from an owner that works with a former primary. A
// move starts its copy again, and any other job ends.
func Interrupt(r *state.Record, event state.Event) {
	switch {
	case r.Job == nil:
	case r.Job.Move != nil:
		r.Job.Owner, r.Job.Term = "", 0
	default:
		r.EndJob(state.Outcome{Ended: event.Time, Problem: fmt.Sprintf("the primary of shard %q has changed meanwhile", event.Shard)})
	}
}
