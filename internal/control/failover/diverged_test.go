package failover

import (
	"slices"
	"testing"

	"keyway/internal/control/state"
)

func TestOnlyAServerWithUnsavedWritesOfItsOwnIsKeptFromFollowing(t *testing.T) {
	primary := Report{RunID: "new", History: "B", Offset: 900, Former: "A", Branch: 100}
	for name, c := range map[string]struct {
		report   Report
		diverged bool
		safe     Position
	}{
		"at the branch":               {Report{History: "A", Offset: 100, Branch: -2}, false, Position{"A", 100}},
		"past the branch":             {Report{History: "A", Offset: 130, Branch: -2}, true, Position{"A", 100}},
		"past it, and saved":          {Report{History: "A", Offset: 130, Saved: Position{"A", 130}}, false, Position{"A", 130}},
		"written to since its saving": {Report{History: "A", Offset: 150, Saved: Position{"A", 130}}, true, Position{"A", 130}},
		"restarted from an old file":  {Report{History: "C", Offset: 80, Former: "A", Branch: 80}, false, Position{"A", 80}},
		"restarted, and written to":   {Report{History: "C", Offset: 90, Former: "A", Branch: 80}, true, Position{"A", 80}},
		"restarted from a log":        {Report{History: "C", Branch: -2}, true, Position{}},
		"restarted empty":             {Report{History: "C", Empty: true}, false, Position{}},
		"loading":                     {Report{History: "A", Loading: true}, true, Position{"A", 0}},
		"ahead of the last report":    {Report{History: "B", Offset: 950, Follows: "127.0.0.1:0"}, false, Position{"B", 950}},
	} {
		s := Survey{Address: "new:1", Primary: primary, Reports: []Report{c.report}}
		s.Replicas = []state.Replica{{Address: "old:1", State: state.Detached}}
		safe, _ := s.SafeUpTo(0)
		_, misdirected := s.Reconcile()
		if s.Diverged(0) != c.diverged || safe != c.safe || slices.Contains(misdirected, 0) == c.diverged {
			t.Errorf("%s: diverged is %v from %v, and %v are to follow", name, s.Diverged(0), safe, misdirected)
		}
	}
}
