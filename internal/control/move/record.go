package move

import (
	"errors"
	"slices"

	"keyway/internal/control/state"
)

// Aborted is the problem of a job that the operator has stopped.
const Aborted = "aborted by the operator"

// ErrDeposed says that the record's job is not the caller's.
var ErrDeposed = errors.New("another proxy has taken the job over")

// Change is an action on the record, by the controller of one term.
type Change struct {
	Term   uint64
	Action Action
	// Outcome is for End, and its Problem also for Undo.
	Outcome state.Outcome
	// Swept is for Begin and End: the shards whose leftovers are gone for good.
	Swept []string
}

// Claim makes a proxy the owner of the record's job, in a new term.
func Claim(r *state.Record, proxy string) { r.Job.Owner, r.Job.Term = proxy, r.Serial }

// Apply makes a change to a record, as far as its phase allows: nothing undoes a commit,
// and nothing commits after an abort. Making a change twice does no harm.
func Apply(r *state.Record, change Change) error {
	job := r.Job
	if job == nil || job.Term != change.Term {
		return ErrDeposed
	}
	switch {
	case change.Action == End:
		end(r, change)
	case job.Phase >= state.Sweeping:
	case change.Action == Undo:
		job.Phase, job.Problem = state.Undoing, change.Outcome.Problem
	case job.AbortAsked && job.Move != nil && job.Phase != state.Checking:
		job.Phase, job.Problem = state.Undoing, Aborted
	case change.Action == Begin && job.Phase == state.Checking:
		// The shards get this fence with the copy, so that none is without one later.
		job.Phase, r.Fence = state.Copying, r.Fence+1
		r.Strays, r.Former = union(without(r.Strays, change.Swept), job.Move.Targets), nil
	case change.Action == Hold:
		job.Phase, r.Fence = state.Holding, r.Fence+1
	case change.Action == Release:
		job.Phase = state.Copying
	case change.Action == Commit && job.Phase == state.Holding:
		commit(r)
	}
	return nil
}

func commit(r *state.Record) {
	done := *r.Job.Move
	before := r.Placement.Shards()
	r.SetFormer(r.Placement)
	r.Placement, done.To = done.To, nil
	done.Outside = without(before, r.Placement.Shards())
	r.Strays = union(without(r.Strays, done.Targets), done.Sources)
	r.Job.Phase, r.Job.Move = state.Sweeping, &done
}

func end(r *state.Record, change Change) {
	if r.Job.Phase == state.Undoing {
		change.Outcome.Problem = r.Job.Problem // The reason may be an earlier controller's.
	}
	r.Strays = without(r.Strays, change.Swept)
	r.EndJob(change.Outcome)
}

func union(a, b []string) []string { return append(without(a, b), b...) }

func without(names, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}
