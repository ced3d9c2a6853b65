package balancer

import (
	"fmt"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/control/balance"
	"keyway/internal/control/state"
)

// calmAfterFailover lets the load settle, and the new primary's replicas catch up.
const calmAfterFailover = time.Minute

const frozen = "failover is frozen"

// standstill says why the pool must be left alone for now, or is empty.
func standstill(view state.View, now time.Time) string {
	switch {
	case view.Job != nil:
		return fmt.Sprintf("the pool is busy with a job (%s)", view.Job.Kind)
	case view.Switches.FailoverFrozen:
		return frozen
	case view.Rollback != "":
		return "a failed restore has yet to be rolled back"
	case len(view.Strays) > 0:
		return "an earlier move has yet to be swept"
	case view.Mixed():
		return "some proxies run an older keyway"
	}
	for _, member := range view.Members {
		if len(member.Down) > 0 {
			return fmt.Sprintf("the primary of shard %s is down", member.Down[0].Name)
		}
	}
	for _, event := range view.Events {
		if now.Sub(event.Time) < calmAfterFailover && slices.Contains(state.EventKinds(), event.Kind) {
			return fmt.Sprintf("shard %s has just had a new primary", event.Shard)
		}
	}
	return ""
}

// delayOf says why a plan may be shown but not started, or is empty.
func delayOf(view state.View, now time.Time) string {
	for _, member := range view.Members {
		if mode := member.Settings["balance"]; mode != conf.BalanceAuto.String() {
			return fmt.Sprintf("proxy %s does not have balance: auto", member.ID)
		}
	}
	return historyOf(view.Record, now).Delay()
}

func historyOf(record state.Record, now time.Time) balance.History {
	history := balance.History{Now: now}
	for _, decision := range record.Decisions {
		if decision.Verdict == balance.Moving {
			history.Moves = append(history.Moves, decision.Time)
		}
	}
	if count := len(record.Outcomes); count > 0 {
		history.JobEnded = record.Outcomes[count-1].Ended
	}
	if move, found := latestMove(record); found {
		if outcome, _ := record.Outcome(move.Job); outcome.Problem != "" {
			history.MoveFailed = outcome.Ended
		}
	}
	return history
}

func latestMove(record state.Record) (move state.Decision, found bool) {
	for _, decision := range slices.Backward(record.Decisions) {
		if decision.Verdict == balance.Moving {
			return decision, true
		}
	}
	return move, false
}
