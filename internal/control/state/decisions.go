package state

import (
	"slices"
	"time"

	"keyway/internal/control/balance"
)

const maxDecisions = 32

// Decision is a new verdict of balancing.
type Decision struct {
	Time    time.Time       `json:"time"`
	Verdict balance.Verdict `json:"verdict"`
	Reason  string          `json:"reason"`
	// Job is the move that it has started, if any.
	Job uint64 `json:"job,omitempty"`
}

// NoteDecision adds one to the latest. Moves keep up to half of the list, since the budget counts them.
func (r *Record) NoteDecision(decision Decision) {
	r.Decisions = append(slices.Clone(r.Decisions), decision)
	if len(r.Decisions) <= maxDecisions {
		return
	}
	isOther, oldest := func(d Decision) bool { return d.Verdict != balance.Moving }, 0
	if moves := slices.DeleteFunc(slices.Clone(r.Decisions), isOther); len(moves) <= maxDecisions/2 {
		oldest = slices.IndexFunc(r.Decisions, isOther)
	}
	r.Decisions = slices.Delete(r.Decisions, oldest, oldest+1)
}
