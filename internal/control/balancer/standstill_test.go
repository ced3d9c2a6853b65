package balancer

import (
	"strings"
	"testing"
	"time"

	"keyway/internal/control/balance"
	"keyway/internal/control/state"
)

func calmView() state.View {
	member := state.Member{ID: "p", Format: 4, Settings: map[string]string{"balance": "auto"}}
	return state.View{Record: state.Record{Version: 4}, Members: []state.Member{member}}
}

func TestNothingStartsDuringAFailoverABackupOrAFreeze(t *testing.T) {
	now := time.Now()
	for want, change := range map[string]func(*state.View){
		"":            func(v *state.View) { v.Note(state.Event{Time: now.Add(-time.Hour), Kind: state.Failover}) },
		"backup":      func(v *state.View) { v.Job = &state.Job{Kind: "backup"} },
		"frozen":      func(v *state.View) { v.Switches.FailoverFrozen = true },
		"is down":     func(v *state.View) { v.Members[0].Down = []state.Server{{Name: "a"}} },
		"new primary": func(v *state.View) { v.Note(state.Event{Time: now.Add(-time.Second), Kind: state.Failover}) },
		"older":       func(v *state.View) { v.Members[0].Format = 0 },
		"not have":    func(v *state.View) { v.Members[0].Settings["balance"] = "advise" },
		"aborted": func(v *state.View) {
			v.NoteDecision(state.Decision{Time: now, Verdict: balance.Moving, Job: 7})
			v.Outcomes = []state.Outcome{{Job: 7, Ended: now.Add(-time.Minute), Problem: "no"}}
		},
	} {
		view := calmView()
		change(&view)
		if got := standstill(view, now) + delayOf(view, now); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOtherDecisionsDoNotRefillTheBudget(t *testing.T) {
	view, now := calmView(), time.Now()
	for i := range 100 {
		decision := state.Decision{Time: now.Add(-time.Minute), Verdict: balance.Stuck}
		if i < 8 {
			decision.Verdict = balance.Moving
		}
		view.NoteDecision(decision)
	}
	if delay := delayOf(view, now); !strings.Contains(delay, "budget") || len(view.Decisions) != 32 {
		t.Errorf("with %d decisions: %q", len(view.Decisions), delay)
	}
}
