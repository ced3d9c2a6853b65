package failover_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

func gone(s *server)    { s.Report = failover.Report{Problem: syscall.ECONNREFUSED} }
func logging(s *server) { s.Logs = true }

// withMembers puts the first replicas of a survey in sync.
func withMembers(count int, s failover.Survey) failover.Survey {
	for i := range count {
		s.Replicas[i].Sync, s.Replicas[i].RunID = state.InSync, "r"
	}
	return s
}

func TestOnlyAMemberReplacesAPrimaryThatMayHaveMore(t *testing.T) {
	lost := primary(silent)
	for name, c := range map[string]struct {
		members int
		survey  failover.Survey
		want    string
	}{
		"by priority":                      {2, surveyOf(lost, replica(60), replica(50, priority(1))), "1 <nil>"},
		"not one outside":                  {1, surveyOf(lost, replica(50), replica(60, priority(1))), "0 <nil>"},
		"one member is enough":             {2, surveyOf(lost, replica(0, silent), replica(50)), "1 <nil>"},
		"alone":                            {0, surveyOf(lost, replica(100)), "no replica is in sync"},
		"the member is silent":             {1, surveyOf(lost, replica(0, silent), replica(100)), "does not answer"},
		"the member has restarted":         {1, surveyOf(lost, replica(50, func(s *server) { s.RunID = "again" })), "has restarted"},
		"a restart, and a member":          {1, surveyOf(primary(restarted, logging), replica(50)), "0 <nil>"},
		"and a silent one":                 {1, surveyOf(primary(restarted, logging), replica(0, silent)), "does not answer"},
		"and one that is gone":             {1, surveyOf(primary(restarted, logging), replica(0, gone)), "-1 <nil>"},
		"the same without a log":           {1, surveyOf(primary(restarted), replica(0, gone)), "does not answer"},
		"alone, and back from its log":     {0, surveyOf(primary(restarted, logging), replica(50)), "-1 <nil>"},
		"alone, and back from an old file": {0, surveyOf(primary(restarted), replica(50)), "0 <nil>"},
		"alone, and back empty":            {0, surveyOf(primary(restarted, empty, logging), replica(50)), "0 <nil>"},
	} {
		if got := fmt.Sprint(withMembers(c.members, c.survey).Choose(conf.WriteAck{Mode: conf.AckInSync})); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestANewPrimaryKeepsTheMembersThatCanFollowAtOnce(t *testing.T) {
	for kind, want := range map[state.EventKind]string{state.Failover: "[r:1]", state.Switchover: "[p:1 r:1]", state.Forced: "[]"} {
		s := withMembers(4, surveyOf(primary(), replica(50), replica(40), replica(60), replica(0, silent), replica(50)))
		r := state.Record{Addresses: map[string]string{"a": s.Address}}
		r.SetGroup("a", s.Group)
		next, err := s.StorePrimary(&r, 0, replica(50, promoted).Report, state.Event{Kind: kind, Shard: "a"})
		if got := fmt.Sprint(next.Awaited()); err != nil || got != want {
			t.Errorf("after a %s, writes wait for %s, want %s: %v", kind, got, want, err)
		}
	}
}
